// Pieces in a file. They are read and written, not mapped: a mapped page that the disk fails to
// give kills the process, with no message.

#include <algorithm>
#include <optional>
#include <vector>

#include "shardgrad/kernels/interface/backend.h"
#include "shardgrad/runtime/memory/external.h"
#include "shardgrad/runtime/memory/offloaded.h"
#include "shardgrad/runtime/reporting/fail.h"
#include "shardgrad/runtime/reporting/trace.h"
#include "shardgrad/sharding/offload/home.h"
#include "shardgrad/sharding/offload/read_ahead.h"
#include "shardgrad/sharding/offload/scratch_file.h"

namespace shardgrad::detail {
namespace {

class DiskHome final : public Home, public std::enable_shared_from_this<DiskHome> {
 public:
  DiskHome(const std::string& folder, Device device, OnFailure on_failure)
      : file(folder), device_(device), on_failure_(std::move(on_failure)) {}

  Array allocate(std::int64_t size, DType dtype) override {
    Array piece = new_piece(size, dtype, std::nullopt);
    offloaded(piece)->secure();
    return piece;
  }

  Array borrow(const Storage& whole, Range range) override {
    std::optional<StoredPart> part = StoredPart::of(whole, range);
    return part ? new_piece(range.size(), whole.dtype(), std::move(part)) : Array();
  }

  bool reachable() const override { return false; }

  std::int64_t scratch_length() const { return scratch_length_; }

  Array scratch(std::size_t index, DType dtype) const {
    const ExternalBytes bytes{scratch_.data() + index * scratch_length_ * kWidest, true, nullptr};
    auto storage = std::make_shared<Storage>(scratch_length_, dtype, device_,
                                             std::make_unique<ExternalBacking>(bytes));
    storage->mark_internal();
    return Array::over(std::move(storage), scratch_length_);
  }

  /// A failed write may have left half a step behind, so nothing is read after one.
  void use_disk(const char* doing, FunctionRef<void()> work) {
    const TraceSpan traced("wait", doing);
    try {
      if (failure_.empty()) return work();
    } catch (const Error& cause) {
      failure_ =
          text("{}; the offloaded tensors are lost, so go back to a checkpoint", cause.what());
    }
    on_failure_(failure_);
  }

  /// Its failure loses nothing that the folder holds.
  void read_original(const StoredPart& part, std::int64_t first, std::span<std::byte> to) const {
    const TraceSpan traced("wait", "read");
    try {
      part.read(first, to);
    } catch (const Error& cause) {
      on_failure_(text("offload: a frozen weight needs its own file as it was: {}", cause.what()));
    }
  }

  ScratchFile file;
  ReadAhead ahead;

 private:
  static constexpr std::size_t kWidest = sizeof(double);

  Array new_piece(std::int64_t size, DType dtype, std::optional<StoredPart> original);

  Device device_;
  OnFailure on_failure_;
  std::string failure_;
  std::int64_t scratch_length_ = std::min<std::int64_t>(traits(device_).rule_elements, 1 << 20);
  Buffer scratch_{device_, OnDisk::kScratchArrays* scratch_length_* kWidest};
};

class FiledPiece final : public OnDisk {
 public:
  FiledPiece(std::shared_ptr<DiskHome> home, std::int64_t size, DType dtype,
             std::optional<StoredPart> original)
      : home_(std::move(home)),
        element_(element_size(dtype)),
        bytes_(size * element_),
        original_(std::move(original)) {}

  ~FiledPiece() override {
    if (extent_) home_->file.free(*extent_, bytes_);
  }

  std::byte* acquire(Stream /*stream*/) override {
    fail("a kernel cannot reach elements that lie in a file");
  }

  void read(std::int64_t first, std::span<std::byte> to) override {
    if (to.empty()) return;
    expected_ = false;
    if (original_) return home_->read_original(*original_, first, to);
    home_->use_disk("read", [&] { home_->file.read(*extent_ + first * element_, to); });
  }

  void write(std::int64_t first, std::span<const std::byte> from) override {
    if (from.empty()) return;
    secure();
    home_->use_disk("write", [&] { home_->file.write(*extent_ + first * element_, from); });
  }

  void secure() override {
    if (extent_ || bytes_ == 0) return;
    extent_ = home_->file.allocate(bytes_);
    if (original_) home_->use_disk("write", [this] { copy_original(); });
    original_.reset();
  }

  void expect() override {
    if (bytes_ == 0 || std::exchange(expected_, true)) return;
    if (original_) return home_->ahead.add([part = *original_] { part.read_ahead(); });
    home_->ahead.add(
        [&file = home_->file, at = *extent_, bytes = bytes_] { file.read_ahead(at, bytes); });
  }

  bool takes_room() const override { return !original_; }
  std::int64_t scratch_length() const override { return home_->scratch_length(); }
  Array scratch(std::size_t index, DType dtype) override { return home_->scratch(index, dtype); }

 private:
  void copy_original() const {
    constexpr std::size_t kAtOnce = 1 << 20;
    std::vector<std::byte> block;
    for (std::size_t done = 0; done < bytes_; done += kAtOnce) {
      block.resize(std::min(kAtOnce, bytes_ - done));
      original_->read(static_cast<std::int64_t>(done / element_), block);
      home_->file.write(*extent_ + done, block);
    }
  }

  std::shared_ptr<DiskHome> home_;
  std::size_t element_, bytes_;
  std::optional<StoredPart> original_;
  std::optional<std::uint64_t> extent_;
  bool expected_ = false;
};

Array DiskHome::new_piece(std::int64_t size, DType dtype, std::optional<StoredPart> original) {
  auto piece = std::make_unique<FiledPiece>(shared_from_this(), size, dtype, std::move(original));
  return Array::over(std::make_shared<Storage>(size, dtype, device_, std::move(piece)), size);
}

}  // namespace

std::shared_ptr<Home> Home::in_folder(const std::string& folder, Device device,
                                      OnFailure on_failure) {
  return std::make_shared<DiskHome>(folder, device, std::move(on_failure));
}

}  // namespace shardgrad::detail
