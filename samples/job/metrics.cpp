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

/// Drops the lines that will come again.
void cut_back(const std::string& path, Metrics::Resumed resumed) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return;
  std::ifstream lines(path);
  if (!lines) refuse("cannot open {}: {}", path, std::strerror(errno));
  std::size_t kept = 0;

  for (std::string line; std::getline(lines, line) && !lines.eof(); kept += line.size() + 1) {
    const nlohmann::json figures = nlohmann::json::parse(line, nullptr, false);
    if (!figures.contains("step") || figures["step"] > resumed.step) break;
    if (resumed.is_last && figures["step"] == resumed.step && !figures.contains("loss")) break;
  }
  if (lines.bad()) refuse("cannot read {}: {}", path, std::strerror(errno));
  std::filesystem::resize_file(path, kept);
}

}  // namespace

Metrics::Metrics(const shardgrad::World& world, std::string path, std::optional<Resumed> resumed)
    : path_(std::move(path)) {
  if (path_.empty() || world.rank() != 0) return;
  if (resumed) cut_back(path_, *resumed);
  file_.reset(std::fopen(path_.c_str(), resumed ? "a" : "w"));
  if (!file_) refuse("cannot write {}: {}", path_, std::strerror(errno));
}

void Metrics::write_step(std::int64_t step, const Step& figures) {
  write(step, {{"loss", figures.loss},
               {"penalty", figures.penalty},
               {"lr", figures.lr},
               {"grad_norm", figures.grad_norm},
               {figures.rate, 1e3 * figures.items / figures.milliseconds},
               {"step_ms", figures.milliseconds}});
}

void Metrics::write(std::int64_t step, const Figures& values) {
  if (!file_) return;
  nlohmann::ordered_json line{{"step", step}};
  for (const auto& [name, value] : values) {
    line[name] = value;
    if (std::abs(value) < 0x1p53 && value == std::trunc(value)) line[name] = std::llround(value);
  }
  if (std::fputs((line.dump() + "\n").c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0) {
    refuse("cannot write {}: {}", path_, std::strerror(errno));
  }
}

}  // namespace samples
