#pragma once

#include "trainers/trainer.h"

namespace samples {

/// What a pass of some tokens through a model's blocks takes, under a gradient penalty or not.
Activations block_activations(const sg::models::ModelConfig& config, double tokens, bool penalised,
                              const TrainingSettings& settings);

/// Prints about how much of each kind of memory a rank will need for a task, and its checkpoint's
/// size.
void print_memory_plan(const Task& task, const TrainingSettings& settings, sg::World& world);

/// Refuses a task that by this estimate cannot fit. Every rank must call this.
void require_memory(const Task& task, const TrainingSettings& settings, sg::World& world);

}  // namespace samples
