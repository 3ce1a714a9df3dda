// Parameters as a container. Its algebra is in algebra.cpp.

#include "shardgrad/autograd/parameters.h"

#include <algorithm>
#include <unordered_set>

#include "shardgrad/autograd/state/leaves.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

namespace {

[[noreturn]] void fail_repeated(const std::string& name) {
  fail("Parameters: two different tensors are named '{}'", name);
}

}  // namespace

Parameters::Parameters(std::vector<Entry> entries) {
  std::unordered_set<const TensorImpl*> tensors;
  std::unordered_set<std::string_view> names;
  entries_.reserve(entries.size());
  for (Entry& entry : entries) {
    const TensorImpl* impl = TensorAccess::impl(entry.second).get();
    if (impl != nullptr && !tensors.insert(impl).second) continue;
    const std::string& name = entries_.emplace_back(std::move(entry)).first;
    if (!names.insert(name).second) fail_repeated(name);
  }
}

void Parameters::add(std::string name, Tensor tensor) {
  const auto tied = [&](const Entry& entry) { return entry.second.is_same(tensor); };
  if (tensor.defined() && std::any_of(begin(), end(), tied)) return;
  if (contains(name)) fail_repeated(name);
  entries_.emplace_back(std::move(name), std::move(tensor));
}

void Parameters::add(std::string_view prefix, const Parameters& others) {
  std::vector<Entry> all = entries_;
  for (const auto& [name, tensor] : others) {
    all.emplace_back(prefix.empty() ? name : text("{}.{}", prefix, name), tensor);
  }
  *this = Parameters(std::move(all));
}

std::int64_t Parameters::numel() const {
  std::int64_t total = 0;
  for (const auto& [name, tensor] : entries_) total += tensor.defined() ? tensor.numel() : 0;
  return total;
}

bool Parameters::contains(std::string_view name) const {
  return std::any_of(begin(), end(), [&](const Entry& entry) { return entry.first == name; });
}

Tensor Parameters::operator[](std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return entry.second;
  }
  fail("Parameters: none of the {} is named '{}'{}", size(), name,
       empty() ? "" : text("; the first is '{}'", entries_.front().first));
}

Tensor Parameters::operator[](std::size_t position) const {
  if (position >= size()) fail("Parameters: there is no position {} among {}", position, size());
  return entries_[position].second;
}

std::vector<Tensor> Parameters::tensors() const {
  std::vector<Tensor> all;
  all.reserve(size());
  for (const Entry& entry : entries_) all.push_back(entry.second);
  return all;
}

Parameters Parameters::with_tensors(std::vector<Tensor> tensors) const {
  if (tensors.size() != size()) {
    fail("with_tensors: {} tensors were given for {} names", tensors.size(), size());
  }
  Parameters renamed = *this;
  for (std::size_t i = 0; i < size(); ++i) renamed.entries_[i].second = std::move(tensors[i]);
  return renamed;
}

void Parameters::requires_grad_(bool requires_grad) const {
  for (const Entry& entry : entries_) {
    if (entry.second.defined()) entry.second.requires_grad_(requires_grad);
  }
}

Parameters Parameters::grads() const {
  std::vector<Tensor> gradients = tensors();
  const Owners* settled = nullptr;
  for (Tensor& tensor : gradients) {
    if (!tensor.defined()) continue;
    const TensorImpl& impl = impl_of("grads", tensor);
    if (impl.sharded_leaf && &owners_of(impl.array) != settled) {
      gradient_owners_of(impl.array).settle();
      settled = &owners_of(impl.array);
    }
    tensor = wrap(settled_gradient(impl));
  }
  return with_tensors(std::move(gradients));
}

void Parameters::zero_grad() const { clear_gradients(tensors()); }

}  // namespace shardgrad
