#pragma once

#include <cudnn.h>

#include <memory>
#include <ranges>
#include <vector>

namespace shardgrad::detail::cuda::cudnn {

/// An object of cuDNN's graph interface. It is given its attributes, finished, and then only read.
/// After its first failure, or one of a part's, it does nothing more, and `status` tells.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    status_ = cudnnBackendCreateDescriptor(type, &made);
    if (ok()) raw_.reset(made, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }
  cudnnStatus_t status() const { return status_; }
  bool ok() const { return status_ == CUDNN_STATUS_SUCCESS; }

  /// Sets an attribute to one value, or to a range of them.
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const T& value) {
    if (!ok()) return *this;
    if constexpr (std::ranges::range<T>) {
      status_ = cudnnBackendSetAttribute(raw(), name, type, std::ssize(value),
                                         static_cast<const void*>(std::data(value)));
    } else {
      status_ = cudnnBackendSetAttribute(raw(), name, type, 1, static_cast<const void*>(&value));
    }
    return *this;
  }
  /// The part lives as long as this does.
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    if (ok()) status_ = part.status_;
    return keep(part).set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.raw());
  }
  Descriptor& keep(const Descriptor& other) {
    parts_.insert(parts_.end(), other.parts_.begin(), other.parts_.end());
    parts_.push_back(other.raw_);
    return *this;
  }
  Descriptor& finish() {
    if (ok()) status_ = cudnnBackendFinalize(raw());
    return *this;
  }

  /// Makes it a failure, if it is none yet.
  Descriptor& refuse() {
    if (ok()) status_ = CUDNN_STATUS_NOT_SUPPORTED;
    return *this;
  }

  /// Reads up to `most` values of an attribute, and gives their number.
  std::int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   std::int64_t most, void* values) {
    std::int64_t count = 0;
    if (ok()) status_ = cudnnBackendGetAttribute(raw(), name, type, most, &count, values);
    return ok() ? std::min(count, most) : 0;
  }
  /// The same for descriptors of a type.
  std::vector<Descriptor> parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                std::int64_t most) {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> raws;
    for (std::int64_t i = 0; i < most && ok(); ++i) {
      raws.push_back(found.emplace_back(type).keep(*this).raw());
      status_ = found.back().status_;
    }
    const std::int64_t count =
        get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(raws.data()));
    found.erase(found.begin() + count, found.end());
    return found;
  }

 private:
  std::vector<std::shared_ptr<void>> parts_;
  std::shared_ptr<void> raw_;
  cudnnStatus_t status_;
};

}  // namespace shardgrad::detail::cuda::cudnn
