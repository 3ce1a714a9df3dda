// Saving over a folder, as a kill at any moment would leave it.

#include <fcntl.h>

#include "shardgrad/runtime/scoped.h"
#include "tests/models/support/folders.h"

using namespace testing;
namespace fs = std::filesystem;

namespace {

std::function<void()> around_rename;

/// Calls `check` with a copy of the folder as it is before and after each rename of `save`.
void at_each_moment(const Scratch& folder, const std::function<void()>& save,
                    const std::function<void(const std::string& copy)>& check) {
  const Scratch copies;
  int count = 0;
  {
    const sg::detail::Scoped<std::function<void()>> watching(around_rename, [&] {
      fs::copy(folder.path(), copies / std::to_string(count++), fs::copy_options::recursive);
    });
    save();
  }
  CHECK(count > 6);
  for (int i = 0; i < count; ++i) check(copies / std::to_string(i));
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int rename(
    const char* from,
    const char* to) noexcept {  // NOLINT(readability-inconsistent-declaration-parameter-name)
  if (around_rename) around_rename();
  const int result = renameat(AT_FDCWD, from, AT_FDCWD, to);
  if (around_rename && result == 0) around_rename();
  return result;
}

TEST_CASE("a killed save leaves the old model, adapter or tokenizer, or the new one") {
  const auto check_either = [](const auto& older, const auto& newer, const auto& save,
                               const auto& load, const auto& result) {
    const Scratch folder;
    save(older, folder.path());
    std::set<bool> seen;
    at_each_moment(
        folder, [&] { save(newer, folder.path()); },
        [&](const std::string& copy) {
          const auto found = result(load(copy));
          CHECK((found == result(older) || found == result(newer)));
          seen.insert(found == result(newer));
        });
    CHECK(seen.size() == 2);
  };
  const auto logits = [](const CausalLM& model) { return model(some_ids()).to_vector<float>(); };
  const auto save = [](const auto& thing, const std::string& folder) {
    thing.save_pretrained(folder);
  };
  const auto load = [](const std::string& folder) { return CausalLM::from_pretrained(folder); };
  check_either(load(fixture("mistral")), load(fixture("qwen2")), save, load, logits);

  const auto trained = [&](double alpha) {
    CausalLM model = load(fixture("llama"));
    model.add_adapter({.lora_alpha = alpha});
    model.adapter_parameters().add_(sg::randn_like(model.adapter_parameters()), 0.1);
    return model;
  };
  const auto load_adapter = [&](const std::string& folder) {
    CausalLM model = load(fixture("llama"));
    model.load_adapter(folder);
    return model;
  };
  check_either(trained(4), trained(32), std::mem_fn(&CausalLM::save_adapter), load_adapter, logits);

  using sg::models::Tokenizer;
  check_either(Tokenizer::from_pretrained(fixture("distilbert")),
               Tokenizer::from_pretrained(fixture("gpt2")), save, Tokenizer::from_pretrained,
               std::mem_fn(&Tokenizer::files));
}

TEST_CASE("a model that replaces another is as private, and leaves none of its parts") {
  const Copy folder("llama");
  folder.rename([](std::string name) { return name; }, {});
  constexpr auto kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  for (const std::string& name : folder.names()) fs::permissions(folder / name, kPrivate);
  CausalLM::from_pretrained(fixture("qwen2")).save_pretrained(folder.path());
  CHECK(folder.names() == std::set<std::string>{"config.json", "expected.safetensors",
                                                "inputs.safetensors", "model.safetensors"});
  for (const std::string& name : folder.names()) {
    CHECK(fs::status(folder / name).permissions() == kPrivate);
  }
}

TEST_CASE("a folder's list of old files cannot lead out of it") {
  const Scratch outer;
  fs::copy(fixture("llama"), outer / "model");
  fs::create_directory(outer / "model/new-model.partial");
  outer.write("model/new-model.partial/shardgrad-replaces",
              "../other\n..\n.\n\n" + outer.write("other", "kept"));
  CausalLM::from_pretrained(outer / "model");
  CHECK(outer.read("other") == "kept");
}
