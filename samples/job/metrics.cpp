#include "job/metrics.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>

#include <nlohmann/json.hpp>
#include "job/refuse.h"

namespace samples {
namespace {

/// Drops the lines that came after step `done`, since they will come again.
void cut_back(const std::string& path, std::int64_t done) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return;
  std::ifstream lines(path);
  if (!lines) refuse("cannot open {}: {}", path, std::strerror(errno));
  std::size_t kept = 0;

  for (std::string line; std::getline(lines, line) && !lines.eof(); kept += line.size() + 1) {
    const nlohmann::json figures = nlohmann::json::parse(line, nullptr, false);
    if (!figures.contains("step") || figures["step"] > done) break;
  }
  if (lines.bad()) refuse("cannot read {}: {}", path, std::strerror(errno));
  std::filesystem::resize_file(path, kept);
}

}  // namespace

Metrics::Metrics(const shardgrad::World& world, std::string path,
                 std::optional<std::int64_t> resumed_after)
    : path_(std::move(path)) {
  if (path_.empty() || world.rank() != 0) return;
  if (resumed_after) cut_back(path_, *resumed_after);
  file_.reset(std::fopen(path_.c_str(), resumed_after ? "a" : "w"));
  if (!file_) refuse("cannot write {}: {}", path_, std::strerror(errno));
}

void Metrics::write_step(std::int64_t step, double loss, double milliseconds) {
  write({{"step", step}, {"loss", loss}, {"step_ms", milliseconds}});
}

void Metrics::write(const Figures& values) {
  if (!file_) return;
  nlohmann::ordered_json line;
  for (const auto& [name, value] : values) {
    line[name] = value;
    if (std::abs(value) < 0x1p53 && value == std::trunc(value)) line[name] = std::llround(value);
  }
  if (std::fputs((line.dump() + "\n").c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0) {
    refuse("cannot write {}: {}", path_, std::strerror(errno));
  }
}

}  // namespace samples
