#pragma once

#include <memory>
#include <vector>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/runtime/language/this_thread.h"
#include "shardgrad/runtime/scoped.h"

namespace shardgrad::detail {

/// While it lives, an in-place op writes no element. It computes a new tensor by differentiable
/// ops, and makes the target's handles stand for that. So a rule that is written in place can be
/// recorded.
class Rewriter : Immovable {
 public:
  /// The rule may write to these, none of which is a leaf with a gradient, and to what it makes.
  Rewriter(const char* rule, const std::vector<Tensor>& given) : rule_(rule), given_(given) {}

  /// `op` gives the target these values, broadcast and converted.
  Tensor write(const char* op, const Tensor& target, const Tensor& values);
  void note_view(const Tensor& view) { views_.push_back(TensorAccess::impl(view)); }

 private:
  const char* rule_;
  const std::vector<Tensor>& given_;
  std::uint64_t first_made_ = Storage::next_serial();
  std::uint64_t paused_level_ = this_thread.paused_level;
  bool records_ = this_thread.records;
  std::vector<std::weak_ptr<TensorImpl>> views_;
  Scoped<Rewriter*> innermost_{this_thread.rewriter, this};
};

}  // namespace shardgrad::detail
