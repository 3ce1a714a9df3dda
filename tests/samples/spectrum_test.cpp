// hessian_spectrum --model.

#include <shardgrad/models.h>

#include "tests/samples/support/workplace.h"

namespace {

namespace fs = std::filesystem;

/// A model that never changes, and its data.
struct Frozen : testing::Workplace {
  Frozen() {
    fs::create_directory_symlink(fs::path(SHARDGRAD_TESTS_DIR) / "compatibility" / "stopped-runs",
                                 *this / "old");
  }

  sg::Tensor eigenvalues() const {
    const std::string out = read("out");
    std::istringstream table(out.substr(out.find('\n', out.rfind("eigenvalue "))));
    std::vector<double> values;
    for (double value = 0, residual = 0; table >> value >> residual;) values.push_back(value);
    return sg::from_vector(values);
  }
};

const std::string kCommand =
    "hessian_spectrum --model old/bytes --data old/text.txt --seq-len 8 --sequences 3 ";

}  // namespace

TEST_CASE("a model's top eigenvalues are those of PyTorch's dense Hessian") {
  // From scripts/dev/dense_spectrum.py, with the flags of `kCommand`.
  const sg::Tensor expected =
      sg::from_vector(std::vector{7.716449469003962, 7.360979162802873, 7.21953393735755});
  const Frozen place;
  place.run(kCommand + "--dtype float64 --tolerance 1e-7 --vectors 100");
  CHECK(testing::distance(place.eigenvalues(), expected) < 1e-9);
  // The basis restarts, and rank 1 has no sequence for its second micro-batch.
  place.run(kCommand + "--dtype float64 --tolerance 1e-7 --accum 2 --recompute", 2);
  CHECK(testing::distance(place.eigenvalues(), expected) < 1e-9);
  place.run(kCommand, 2);
  CHECK(testing::distance(place.eigenvalues() / expected, sg::ones(3)) < 1e-4);
}

TEST_CASE("a padding token in the data changes no eigenvalue") {
  const Frozen place;
  place.add_model("llama");
  const auto top_with = [&](const samples::Json& padding) {
    samples::Json config = samples::Json::parse(place.read("llama/config.json"));
    config["pad_token_id"] = padding;
    place.write("llama/config.json", config.dump());
    place.run("hessian_spectrum --model llama --data text --seq-len 8 --sequences 1 --top 1");
    return place.eigenvalues();
  };
  const auto tokenizer = sg::models::Tokenizer::from_pretrained(place / "llama");
  CHECK(testing::distance(top_with(tokenizer.encode("the")[0]), top_with(nullptr)) == 0);
}

TEST_CASE("hessian_spectrum refuses what would give no answer, or a rough one") {
  const Frozen place;
  place.check_refused(kCommand + "--iterations 4", "raise --iterations");
  place.check_refused(kCommand + "--vectors 5", "at least twice --top");
  place.check_refused(kCommand + "--seq-len 9", "the model has only 8 positions");
  place.check_refused("hessian_spectrum --model gpt2", "add --data");
  place.check_refused("hessian_spectrum --data text", "add --model");
}
