#pragma once

#include <shardgrad/shardgrad.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace samples {

/// Rank 0's file of JSON lines, or nothing for an empty path.
class Metrics {
 public:
  /// The keys and values of a line.
  using Figures = std::vector<std::pair<const char*, double>>;

  /// Starts the file anew or, for a run that resumes after a step, goes on from that step's line.
  Metrics(const shardgrad::World& world, std::string path,
          std::optional<std::int64_t> resumed_after = std::nullopt);

  /// Writes the line of a step, counted from 1.
  void write_step(std::int64_t step, double loss, double milliseconds);
  /// Writes one object. A value that is not finite becomes null.
  void write(const Figures& values);

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace samples
