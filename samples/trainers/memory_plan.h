#pragma once

#include "trainers/trainer.h"

namespace samples {

/// Prints about how much memory a rank will need for a task, and its checkpoint's size.
void print_memory_plan(const Task& task, const TrainingSettings& settings, const sg::World& world);

}  // namespace samples
