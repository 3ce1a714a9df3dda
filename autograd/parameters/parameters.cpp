// Parameters as a container. Its algebra is in algebra.cpp.

#include "shardgrad/autograd/parameters.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "shardgrad/autograd/engine/averaged_inputs.h"
#include "shardgrad/autograd/parameters/names.h"
#include "shardgrad/autograd/writes/gradients.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad {

using namespace detail;

/// Finds entries in constant time. Copies of a set share it until one of them grows.
struct Parameters::Index {
  std::unordered_map<std::string, std::size_t> of_name;
  std::unordered_map<const TensorImpl*, std::size_t> of_tensor;
  /// Whether entries may have changed behind its back, so that it gives only hints.
  std::atomic<bool> lent = false;

  void note(const Entry& entry, std::size_t position) {
    of_name.emplace(entry.first, position);
    if (entry.second.defined()) of_tensor.emplace(TensorAccess::impl(entry.second).get(), position);
  }
};

std::vector<Parameters::Entry>& Parameters::lend() {
  if (index_) index_->lent.store(true, std::memory_order_relaxed);
  return entries_;
}

Parameters::Index& Parameters::own_index() {
  if (index_.use_count() != 1 || index_->lent) {
    const auto index = std::make_shared<Index>();
    for (std::size_t i = 0; i < size(); ++i) index->note(entries_[i], i);
    index_ = index;
  }
  return *index_;
}

const Parameters::Entry* Parameters::find(std::string_view name) const {
  if (!index_) return nullptr;
  const auto hint = index_->of_name.find(std::string(name));
  if (hint != index_->of_name.end() && entries_[hint->second].first == name) {
    return &entries_[hint->second];
  }
  if (!index_->lent) return nullptr;
  const auto found =
      std::find_if(begin(), end(), [&](const Entry& entry) { return entry.first == name; });
  return found != end() ? &*found : nullptr;
}

Parameters::Parameters(std::vector<Entry> entries) {
  entries_.reserve(entries.size());
  for (Entry& entry : entries) add(std::move(entry.first), std::move(entry.second));
}

void Parameters::add(std::string name, Tensor tensor) {
  Index& index = own_index();
  const auto tied = index.of_tensor.find(TensorAccess::impl(tensor).get());
  if (tied != index.of_tensor.end()) {
    const std::string& first = entries_[tied->second].first;
    if (name != first) MoreNames::own(*this).aliases.emplace_back(std::move(name), first);
    return;
  }
  if (index.of_name.contains(name)) fail("Parameters: two different tensors are named '{}'", name);
  const Entry& entry = entries_.emplace_back(std::move(name), std::move(tensor));
  index.note(entry, size() - 1);
}

void Parameters::add(std::string_view prefix, const Parameters& others) {
  if (&others == this) return add(prefix, Parameters(others));
  const std::string stem = prefix.empty() ? "" : text("{}.", prefix);
  const std::size_t old_size = size();
  const std::size_t old_aliases = MoreNames::of(*this).aliases.size();
  try {
    for (const auto& [name, tensor] : others) add(stem + name, tensor);
  } catch (...) {
    lend().resize(old_size);
    own_index();
    MoreNames::own(*this).aliases.resize(old_aliases);
    throw;
  }
  const MoreNames& more = MoreNames::of(others);
  for (const auto& [alias, first] : more.aliases) {
    MoreNames::own(*this).aliases.emplace_back(stem + alias, stem + first);
  }
  for (const Latent& latent : more.latent) {
    MoreNames::own(*this).latent.push_back({stem + latent.prefix, latent.find, latent.owners});
  }
}

std::int64_t Parameters::numel() const {
  std::int64_t total = 0;
  for (const auto& [name, tensor] : entries_) total += tensor.defined() ? tensor.numel() : 0;
  return total;
}

bool Parameters::contains(std::string_view name) const { return find(name) != nullptr; }

Tensor Parameters::operator[](std::string_view name) const {
  if (const Entry* entry = find(name)) return entry->second;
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
  for (std::size_t i = 0; i < size(); ++i) renamed.lend()[i].second = std::move(tensors[i]);
  // Those are no part of the new tensors' checkpoint.
  if (!MoreNames::of(renamed).latent.empty()) MoreNames::own(renamed).latent.clear();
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
    check_gradient_is_own(impl);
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
