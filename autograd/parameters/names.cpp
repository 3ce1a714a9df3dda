#include "shardgrad/autograd/parameters/names.h"

#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

const MoreNames& MoreNames::of(const Parameters& parameters) {
  static const MoreNames none;
  return parameters.more_names_ ? *parameters.more_names_ : none;
}

MoreNames& MoreNames::own(Parameters& parameters) {
  if (parameters.more_names_.use_count() != 1) {
    parameters.more_names_ = std::make_shared<MoreNames>(of(parameters));
  }
  return *parameters.more_names_;
}

void check_alike(const char* op, const Parameters& a, const Parameters& b) {
  if (a.size() != b.size()) {
    fail("{}: one side has {} tensors, the other {}", op, a.size(), b.size());
  }
  for (auto left = a.begin(), right = b.begin(); left != a.end(); ++left, ++right) {
    if (left->first != right->first) {
      fail("{}: one side has '{}' where the other has '{}'", op, left->first, right->first);
    }
    if (left->second.defined() && right->second.defined() &&
        left->second.shape() != right->second.shape()) {
      fail("{}: '{}' has shape {} on one side and {} on the other", op, left->first,
           left->second.shape(), right->second.shape());
    }
  }
}

}  // namespace shardgrad::detail
