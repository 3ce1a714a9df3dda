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

  /// What a training step's line has. It is all of the whole batch.
  struct Step {
    double loss, penalty, lr, grad_norm, milliseconds;
    /// How many things the step worked through, and the key for their rate.
    double items;
    const char* rate = "tokens_per_second";
  };

  /// Where a run goes on.
  struct Resumed {
    std::int64_t step;
    /// Whether that step is its last, whose evaluation it will write again.
    bool is_last;
  };

  /// Starts the file anew or, for a run that resumes, goes on from that step's lines.
  Metrics(const shardgrad::World& world, std::string path,
          std::optional<Resumed> resumed = std::nullopt);

  /// Writes the line of a step, counted from 1.
  void write_step(std::int64_t step, const Step& figures);
  /// Writes one object. A value that is not finite becomes null.
  void write(std::int64_t step, const Figures& values);

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace samples
