#include "shardgrad/autograd/files/items.h"

#include <typeinfo>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/autograd/state/update.h"
#include "shardgrad/runtime/memory/pins.h"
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

Owners& meet_over(const char* op, const Parameters& tensors, const std::string& path) {
  Digest names;
  for (const auto& [name, tensor] : tensors) names.add(name);
  return meet_on(Meeting(op).with("names", names).with("path", Digest().add(path)),
                 tensors.tensors());
}

std::vector<std::uint64_t> sum_words(Owners& owners, std::vector<std::uint64_t> words) {
  const Array own = Array::empty("load", std::ssize(words), DType::Int64, Device::cpu());
  upload(own, words.data());
  download(words.data(), owners.sum(own));
  return words;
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
