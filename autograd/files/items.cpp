#include "shardgrad/autograd/files/items.h"

#include <typeinfo>

#include "shardgrad/autograd/engine/gradient_owners.h"
#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/writes/update.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {

std::vector<Item> items_of(const char* op, const Parameters& tensors) {
  std::vector<Item> items;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.defined()) items.push_back({name, array_of(op, tensor)});
  }
  return items;
}

Parameters with_latent(const Parameters& tensors, Latent::Wanted wanted) {
  Parameters all = tensors;
  for (const Latent& latent : MoreNames::of(tensors).latent) {
    const Parameters found = latent.find(
        [&](const std::string& name, bool exists) { return wanted(latent.prefix + name, exists); });
    for (const auto& [name, tensor] : found) all.add(latent.prefix + name, tensor);
  }
  return all;
}

Owners& owners_of_set(const char* op, const Parameters& tensors) {
  Owners& owners = common_owners(op, tensors.tensors());
  if (&owners != &sole_owner()) return owners;
  for (const Latent& latent : MoreNames::of(tensors).latent) {
    const auto job = std::static_pointer_cast<GradientOwners>(latent.owners.lock());
    if (job && job->can_meet()) return *job;
  }
  return owners;
}

void meet_over(Owners& owners, const char* op, const Parameters& tensors, const std::string& path) {
  Digest names;
  Meeting meeting(op);
  for (const auto& [name, tensor] : tensors) {
    names.add(name);
    if (tensor.defined() && tensor.is_sharded()) meeting.on(array_of(op, tensor));
  }
  owners.meet(meeting.with("names", names).with("path", Digest().add(path)));
}

std::optional<std::vector<std::uint64_t>> sum_checksums(Owners& owners,
                                                        std::span<const PartSum> parts) {
  // The last word comes to 0 if the other replicas' sums are the first one's.
  std::vector<std::uint64_t> sums(parts.size() + 1);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto& [checksum, replica] = parts[i];
    sums[i] = replica.first() ? checksum : 0;
    const std::uint64_t term = Digest().add(i).add(checksum).value();
    sums.back() += replica.first() ? (1 - std::uint64_t(replica.count)) * term : term;
  }
  sums = sum_words(owners, sums);
  if (sums.back() != 0) return std::nullopt;
  sums.pop_back();
  return sums;
}

void naming(const char* op, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error)) throw;
    fail("{}: {}", op, error.what());
  }
}

}  // namespace shardgrad::detail
