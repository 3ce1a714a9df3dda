#pragma once

#include <shardgrad/autograd/tensor.h>

#include <string>
#include <vector>

/// What PyTorch computed, as `scripts/dev/make_op_fixtures.py` wrote it to tests/fixtures/.
///
/// A line has a key and then tensors, with tabs between. A tensor is its type, its shape and its
/// elements, as in "float64 [2,1] 0.5 -1".
namespace testing {

/// The tensors under a key of a file. Throws if there is no such key.
std::vector<shardgrad::Tensor> fixture(const std::string& file, const std::string& key);

/// The line for a key and its tensors.
std::string fixture_line(const std::string& key, const std::vector<shardgrad::Tensor>& tensors);

}  // namespace testing
