#include "shardgrad/nn/optim/trainable.h"

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

void check_trainable_together(const char* op, const Parameters& parameters) {
  const std::string* sharded = nullptr;
  const std::string* plain = nullptr;
  for (const auto& [name, tensor] : parameters) {
    const TensorImpl& impl = impl_of(op, tensor);
    if (!is_own_leaf(impl)) {
      fail("{}: '{}' is a view of a parameter or was computed from one; pass the parameter itself",
           op, name);
    }
    if (impl.sharded_leaf) {
      sharded = &name;
    } else if (impl.requires_grad || impl.grad.defined()) {
      plain = &name;
    }
  }
  if (sharded != nullptr && plain != nullptr) {
    fail("{}: '{}' is sharded but '{}' is not, and would drift apart on the ranks; shard it too",
         op, *sharded, *plain);
  }
}

}  // namespace shardgrad::detail
