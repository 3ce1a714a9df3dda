#pragma once

#include <functional>
#include <optional>
#include <span>

#include "job/job.h"
#include "job/metrics.h"

namespace samples {

/// Sums over some held-out rows.
struct Score {
  double predictions = 0, loss = 0;
  double correct = 0;  ///< Only a classifier counts these.
};

/// The rows that a model is tested on.
struct HeldOut {
  std::int64_t rows = 0;
  bool has_accuracy = false;
  /// The score of the rows with these numbers.
  std::function<Score(std::span<const std::int64_t>)> score;
};

/// How much of them to test, and when.
struct EvaluationOptions {
  std::int64_t most_rows;    ///< Taken at even distances; 0 for all.
  std::int64_t micro_batch;  ///< The most rows that a team takes at once.
  std::int64_t team_size;    ///< If above 1, a team may be asked for the score of no rows.
  std::int64_t step;         ///< The step that it follows.
  bool is_last;              ///< Whether the run ends with it.
};

/// Prints the mean score, after its progress, and writes it to the metrics. Every rank calls this.
void evaluate(const HeldOut& held_out, const EvaluationOptions& options, Metrics& metrics,
              sg::World& world);

}  // namespace samples
