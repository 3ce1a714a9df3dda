#pragma once

#include "corpus/corpus.h"

namespace samples {

/// The flags of `shardgrad spectrum`.
struct SpectrumSettings {
  std::string model, data, dtype = "float32";
  DataSettings reading;
  std::int64_t seq_len = 64, sequences = 8, accum = 1, top = 3, vectors = 12;
  double tolerance = 1e-4;
  bool recompute = false;

  void declare(Flags& flags);
  /// Refuses flags that do not go together.
  void check(const Flags& flags) const;
};

/// Prints the largest eigenvalues of the Hessian of a language model's mean loss on some data.
/// Throws, after that, if `iterations` products do not bring them within the tolerance.
void print_model_spectrum(const Flags& flags, SpectrumSettings settings, std::int64_t iterations,
                          sg::World& world);

}  // namespace samples
