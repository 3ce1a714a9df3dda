// Pieces in page-locked memory, which a GPU's kernels read and write over the bus.

#include <algorithm>

#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/sharding/offload/home.h"

namespace shardgrad::detail {
namespace {

class LockedPiece final : public Offloaded {
 public:
  LockedPiece(std::shared_ptr<Home> home, Device gpu, std::int64_t size, DType dtype)
      : home_(std::move(home)),
        gpu_(gpu),
        element_(element_size(dtype)),
        buffer_(gpu, size * element_, Memory::Host) {}

  std::byte* acquire(Stream /*stream*/) override { return buffer_.data(); }

  void read(std::int64_t first, std::span<std::byte> to) override {
    driver(gpu_).synchronize({gpu_});
    std::copy_n(buffer_.data() + first * element_, to.size(), to.begin());
  }

  void write(std::int64_t first, std::span<const std::byte> from) override {
    driver(gpu_).drain({gpu_});
    std::copy(from.begin(), from.end(), buffer_.data() + first * element_);
  }

 private:
  std::shared_ptr<Home> home_;
  Device gpu_;
  std::size_t element_;
  Buffer buffer_;
};

class HostHome final : public Home, public std::enable_shared_from_this<HostHome> {
 public:
  explicit HostHome(Device gpu) : gpu_(gpu) {}
  ~HostHome() override { unlock_cached_memory(gpu_); }

  Array allocate(std::int64_t size, DType dtype) override {
    auto piece = std::make_unique<LockedPiece>(shared_from_this(), gpu_, size, dtype);
    return Array::over(std::make_shared<Storage>(size, dtype, gpu_, std::move(piece)), size);
  }

  bool reachable() const override { return true; }

 private:
  Device gpu_;
};

}  // namespace

std::shared_ptr<Home> Home::on_host(Device gpu) { return std::make_shared<HostHome>(gpu); }

}  // namespace shardgrad::detail
