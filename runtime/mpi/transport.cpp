// Gathers and reductions as pairwise messages. MPI's own reduce-scatter is several times slower
// between local ranks, and promises no order of addition.

#include <algorithm>
#include <deque>

#include "shardgrad/runtime/memory/allocator.h"
#include "shardgrad/runtime/mpi/mpi_api.h"
#include "shardgrad/runtime/reporting/fail.h"

namespace shardgrad::detail {
namespace {

// An addend arrives in chunks that are still in the cache when they are added.
constexpr std::size_t kChunkBytes = std::size_t{256} << 10;
// The standard guarantees tags up to 32,767.
constexpr int kTags = 32000;

template <class T>
void add_to(std::byte* sum, const std::byte* addend, std::size_t bytes) {
  T* __restrict out = reinterpret_cast<T*>(sum);
  const T* __restrict in = reinterpret_cast<const T*>(addend);
  for (std::size_t i = 0; i < bytes / sizeof(T); ++i) out[i] += in[i];
}

using Add = void (*)(std::byte* sum, const std::byte* addend, std::size_t bytes);

Add addition_of(DType dtype) {
  switch (dtype) {
    case DType::Int64:
      return add_to<std::uint64_t>;  // which wraps
    case DType::Float32:
      return add_to<float>;
    case DType::Float64:
      return add_to<double>;
    case DType::Bool:
    case DType::BFloat16:
      break;
  }
  fail("reduce: {} cannot be summed over ranks", dtype);
}

/// The messages of one transfer.
struct Messages {
  int tag = 0;
  std::vector<MPI_Request> requests;
  std::size_t completed = 0;

  // A reduction receives one chunk at a time, from the next rank onwards.
  std::byte* sum = nullptr;
  std::size_t section_bytes = 0;
  Add add = nullptr;
  int peers_left = 0;
  std::size_t received = 0;

  bool done() {
    for (int flag = 1; completed < requests.size(); ++completed) {
      MPI_Test(&requests[completed], &flag, MPI_STATUS_IGNORE);
      if (flag == 0) return false;
    }
    return peers_left == 0;
  }
};

class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(Communicator& ranks, std::shared_ptr<Messages> messages)
      : ranks_(ranks), messages_(std::move(messages)) {}

  void finish() override {
    ranks_.wait([&] { return messages_->done(); });
  }

 private:
  Communicator& ranks_;
  std::shared_ptr<Messages> messages_;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(Communicator& ranks, MPI_Comm comm, std::size_t message_bytes)
      : ranks_(ranks),
        comm_(comm),
        message_bytes_(message_bytes),
        chunk_bytes_(std::clamp<std::size_t>(message_bytes / 8 * 8, 8, kChunkBytes)),
        chunk_(Device::cpu(), chunk_bytes_) {}

  std::unique_ptr<Transfer> all_gather(std::byte* buffer, std::int64_t section,
                                       DType dtype) override {
    const std::size_t bytes = static_cast<std::size_t>(section) * element_size(dtype);
    auto messages = begin();
    for (int step = 1; step < ranks_.size(); ++step) {
      const int from = peer(step);
      post(*messages, MPI_Irecv, buffer + from * bytes, bytes, message_bytes_, from);
      post(*messages, MPI_Isend, buffer + peer(0) * bytes, bytes, message_bytes_, peer(-step));
    }
    return std::make_unique<MpiTransfer>(ranks_, messages);
  }

  std::unique_ptr<Transfer> reduce_scatter(std::byte* buffer, std::int64_t section,
                                           DType dtype) override {
    const std::size_t bytes = static_cast<std::size_t>(section) * element_size(dtype);
    const Add add = addition_of(dtype);
    auto messages = begin();
    for (int step = 1; step < ranks_.size(); ++step) {
      post(*messages, MPI_Isend, buffer + peer(-step) * bytes, bytes, chunk_bytes_, peer(-step));
    }
    messages->sum = buffer + peer(0) * bytes;
    messages->section_bytes = bytes;
    messages->add = add;
    messages->peers_left = bytes == 0 ? 0 : ranks_.size() - 1;
    if (messages->peers_left > 0) reductions_.push_back(messages);
    return std::make_unique<MpiTransfer>(ranks_, messages);
  }

  void advance() override {
    while (!reductions_.empty() && receive_chunk(*reductions_.front())) {
      if (reductions_.front()->peers_left == 0) reductions_.pop_front();
    }
    while (!active_.empty() && active_.front()->done()) active_.pop_front();
  }

 private:
  int peer(int step) const { return (ranks_.rank() + step + ranks_.size()) % ranks_.size(); }

  std::shared_ptr<Messages> begin() {
    auto messages = active_.emplace_back(std::make_shared<Messages>());
    messages->tag = kFirstTransferTag + static_cast<int>(started_++ % kTags);
    return messages;
  }

  template <class Start>
  void post(Messages& messages, Start start, std::byte* data, std::size_t bytes, std::size_t limit,
            int other) {
    for (std::size_t at = 0; at < bytes; at += limit) {
      start(data + at, static_cast<int>(std::min(limit, bytes - at)), MPI_BYTE, other, messages.tag,
            comm_, &messages.requests.emplace_back());
    }
  }

  bool receive_chunk(Messages& messages) {
    const std::size_t bytes = std::min(chunk_bytes_, messages.section_bytes - messages.received);
    if (chunk_request_ == MPI_REQUEST_NULL) {
      MPI_Irecv(chunk_.data(), static_cast<int>(bytes), MPI_BYTE, peer(-messages.peers_left),
                messages.tag, comm_, &chunk_request_);
    }
    int arrived = 0;
    MPI_Test(&chunk_request_, &arrived, MPI_STATUS_IGNORE);
    if (arrived == 0) return false;

    messages.add(messages.sum + messages.received, chunk_.data(), bytes);
    messages.received += bytes;
    if (messages.received == messages.section_bytes) {
      messages.received = 0;
      --messages.peers_left;
    }
    return true;
  }

  Communicator& ranks_;
  MPI_Comm comm_;
  std::size_t message_bytes_;
  std::size_t chunk_bytes_;
  Buffer chunk_;
  MPI_Request chunk_request_ = MPI_REQUEST_NULL;
  std::uint64_t started_ = 0;
  std::deque<std::shared_ptr<Messages>> active_;
  std::deque<std::shared_ptr<Messages>> reductions_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(Communicator& ranks, MPI_Comm comm,
                                              std::size_t message_bytes) {
  return std::make_unique<MpiTransport>(ranks, comm, message_bytes);
}

}  // namespace shardgrad::detail
