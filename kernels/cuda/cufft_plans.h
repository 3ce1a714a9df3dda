#pragma once

#include "shardgrad/kernels/interface/backend.h"

namespace shardgrad::detail::cuda {

/// The unscaled transforms of the call, on signals and spectra that are rows and lie end to end.
/// Both arrays are aligned to a complex number, and the input may be written over.
void transform_rows(Stream stream, const FourierCall& call, Span in, Span out);

}  // namespace shardgrad::detail::cuda
