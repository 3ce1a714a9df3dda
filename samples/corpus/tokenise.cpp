#include "corpus/tokenise.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>

#include "corpus/encoder.h"
#include "job/job.h"
#include "job/refuse.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

/// Keeps the ranks meeting while some of them read, so that the others never time out.
class Heartbeat {
 public:
  Heartbeat(std::string data, sg::World& world) : data_(std::move(data)), world_(world) {}

  /// A reader calls this for each piece.
  void read(std::size_t bytes) {
    done_ += bytes;
    if (Clock::now() - last_ < std::chrono::seconds(5)) return;
    last_ = Clock::now();
    any_reads(true);
    say(world_, "reading {}: {} MiB so far", data_, done_ >> 20);
  }
  /// Every rank calls this once it has nothing to read.
  void wait() {
    while (any_reads(false)) continue;
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool any_reads(bool reading) {
    return world_.all_reduce(sg::full({}, reading ? 1 : 0)).item<int>() > 0;
  }

  std::string data_;
  sg::World& world_;
  std::size_t done_ = 0;
  Clock::time_point last_ = Clock::now();
};

/// An empty file with no name, which the ranks of a host have open.
struct HostFile {
  File file;
  std::string folder;
  bool own;  ///< Whether this rank is the one to write it.
};

// Each rank makes a file, and then takes the first of them that it can open.
HostFile open_host_file(sg::World& world) {
  const char* chosen = std::getenv("TMPDIR");
  const std::string folder = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  const std::string stem = fmt::format("{}/shardgrad-tokens-{}-", folder, host_name());
  std::string own = stem + "XXXXXX";
  const int made = mkstemp(own.data());
  if (made < 0) {
    refuse("cannot make a file for the tokens in {}: {}; set TMPDIR to another folder", folder,
           std::strerror(errno));
  }
  close(made);
  const std::shared_ptr<const char> name(own.c_str(), unlink);
  const sg::Tensor endings = world.all_gather(
      sg::from_vector(std::vector<std::int64_t>(own.begin() + std::ssize(stem), own.end())));
  HostFile host{nullptr, folder, false};
  for (int rank = 0; !host.file && rank <= world.rank(); ++rank) {
    const std::vector<int> ending = endings[rank].to_vector<int>();
    host.file = open_file(stem + std::string(ending.begin(), ending.end()), "r+b");
    host.own = rank == world.rank();
  }
  if (!host.file) refuse("cannot open {}: {}", own, std::strerror(errno));
  world.barrier();
  return host;
}

/// One pass over the data, which writes its tokens if there is a `writer`. Returns its `source`.
Checksum read_data(const std::string& data, DataFormat format, const LanguageModel& language,
                   TokenWriter* writer, Heartbeat& heartbeat) {
  Checksum source;
  for (const auto& [name, bytes] : language.tokenizer.files()) source.add(name).add(bytes);
  source.add(fmt::format("{}", language.model.config().eos_token_ids));
  if (!language.framing.repeats()) source.add("special tokens once");
  std::optional<bool> json_lines;
  std::optional<Encoder> encoder;
  const auto take = [&](std::string_view piece) {
    if (!json_lines) {
      json_lines = format == DataFormat::Detect ? is_json_lines(data, piece)
                                                : format == DataFormat::JsonLines;
      source.add(*json_lines ? "JSON lines" : "text");
      if (writer != nullptr) encoder.emplace(language, data, *json_lines, *writer);
    }
    source.add(piece);
    if (encoder) encoder->feed(piece);
    heartbeat.read(piece.size());
  };
  sg::models::read_text(data, take, {.any_bytes = language.is_bytewise()});
  if (encoder) encoder->finish();
  if (writer != nullptr) writer->finish(source, json_lines.value_or(false));
  return source;
}

/// Whether every rank has a file, and all have the same tokens.
bool all_alike(const std::optional<TokenFile>& file, sg::World& world) {
  const sg::Tensor own = sg::from_vector(std::vector<std::int64_t>{
      file ? 1 : 0, file ? static_cast<std::int64_t>(file->header().content.value) : 0});
  return (world.all_gather(own) != own).sum().item<int>() == 0 && file.has_value();
}

}  // namespace

TokenFile tokenise(const std::string& data, DataFormat format, const LanguageModel& language,
                   const fs::path& kept, sg::World& world) {
  const HostFile host = open_host_file(world);
  Heartbeat checking(data, world);
  // A pipe cannot be read a second time.
  if (std::error_code absent; host.own && fs::is_regular_file(data, absent)) {
    const std::optional<TokenFile> old = TokenFile::map(open_file(kept, "rb"));
    if (old &&
        read_data(data, format, language, nullptr, checking).value == old->header().source.value &&
        old->is_intact()) {
      old->copy_to(host.file);
    }
  }
  checking.wait();
  std::optional<TokenFile> file = TokenFile::map(host.file);
  if (all_alike(file, world)) {
    say(world, "the tokens of {} are taken from {}", data, kept.string());
    return *file;
  }

  Heartbeat writing(data, world);
  if (host.own) {
    TokenWriter writer(host.file, host.folder);
    read_data(data, format, language, &writer, writing);
  }
  writing.wait();
  file = TokenFile::map(host.file);
  if (!all_alike(file, world)) refuse("{} is not the same on every host; copy it again", data);
  return *file;
}

}  // namespace samples
