#include "shardgrad/runtime/mpi/merger.h"

#include <algorithm>
#include <vector>

namespace shardgrad::detail {
namespace {

using Merge = Communicator::Merge;

class DirectMerger final : public Merger {
 public:
  explicit DirectMerger(MPI_Comm comm) : comm_(comm) {
    MPI_Comm_rank(comm, &rank_);
    MPI_Comm_size(comm, &size_);
    requests_.resize(2 * static_cast<std::size_t>(size_ - 1));
  }

  void start(void* value, std::size_t bytes, Merge fold) override {
    value_ = value;
    bytes_ = bytes;
    fold_ = fold;
    arrived_.resize((size_ - 1) * bytes);
    const auto count = static_cast<int>(bytes);
    MPI_Request* request = requests_.data();
    for (int i = 0; i < size_ - 1; ++i) {
      const int peer = (rank_ + 1 + i) % size_;
      MPI_Irecv(&arrived_[i * bytes], count, MPI_BYTE, peer, kMergeTag, comm_, request++);
      MPI_Isend(value, count, MPI_BYTE, peer, kMergeTag, comm_, request++);
    }
  }

  bool finished() override {
    if (value_ == nullptr) return true;
    if (!std::all_of(requests_.begin(), requests_.end(), completed)) return false;
    for (std::size_t at = 0; at < arrived_.size(); at += bytes_) fold_(&arrived_[at], value_);
    value_ = nullptr;
    return true;
  }

 private:
  MPI_Comm comm_;
  int rank_ = 0, size_ = 1;
  std::vector<MPI_Request> requests_;
  std::vector<std::byte> arrived_;
  void* value_ = nullptr;  // while a merge is under way
  std::size_t bytes_ = 0;
  Merge fold_ = nullptr;
};

class TreeMerger final : public Merger {
 public:
  explicit TreeMerger(MPI_Comm comm) : comm_(comm) { MPI_Op_create(apply, 1, &op_); }

  ~TreeMerger() override {
    if (mpi_finalized()) return;
    if (type_ != MPI_DATATYPE_NULL) MPI_Type_free(&type_);
    MPI_Op_free(&op_);
  }

  void start(void* value, std::size_t bytes, Merge fold) override {
    if (fold != fold_) {
      if (type_ != MPI_DATATYPE_NULL) MPI_Type_free(&type_);
      fold_ = fold;
      MPI_Type_contiguous(static_cast<int>(bytes), MPI_BYTE, &type_);
      MPI_Type_commit(&type_);
      MPI_Type_set_attr(type_, attribute(), static_cast<void*>(&fold_));
    }
    MPI_Iallreduce(MPI_IN_PLACE, value, 1, type_, op_, comm_, &request_);
  }

  bool finished() override { return completed(request_); }

 private:
  // An MPI operator has no closure, so the function that it applies hangs on the datatype.
  static int attribute() {
    static const int key = [] {
      int made = MPI_KEYVAL_INVALID;
      MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &made, nullptr);
      return made;
    }();
    return key;
  }

  static void apply(void* from, void* into, int* /*count*/, MPI_Datatype* type) {
    Merge* fold = nullptr;
    int found = 0;
    MPI_Type_get_attr(*type, attribute(), static_cast<void*>(&fold), &found);
    (*fold)(from, into);
  }

  MPI_Comm comm_;
  MPI_Op op_ = MPI_OP_NULL;
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
  Merge fold_ = nullptr;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace

std::unique_ptr<Merger> tree_merger(MPI_Comm comm) { return std::make_unique<TreeMerger>(comm); }

std::unique_ptr<Merger> direct_merger(MPI_Comm comm) {
  return std::make_unique<DirectMerger>(comm);
}

}  // namespace shardgrad::detail
