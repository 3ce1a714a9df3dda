#include <cstring>
#include <numeric>
#include <thread>

#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/runtime/memory.h"
#include "shardgrad/runtime/ranks/communicator.h"
#include "tests/cuda/gpu.h"

namespace {

using namespace shardgrad;
using namespace shardgrad::detail;
using namespace testing;

/// The ranks of the job, each connected through the GPU of its place on the host.
struct Job {
  std::unique_ptr<Communicator> ranks;
  Device gpu = Device::cuda(last_gpu().index - ranks->local_rank());
  std::unique_ptr<Transport> transport = driver(gpu).connect(*ranks, gpu);

  explicit Job(int timeout = 60)
      : ranks(Communicator::open({.timeout = std::chrono::seconds(timeout)})) {
    ranks->background = transport.get();
  }

  /// Starts a collective on a buffer of all ranks' sections, and has later kernels wait for it.
  void run(Collective::Kind kind, const Array& buffer) const {
    const Collective collective{kind,
                                {ranks->size()},
                                Pins("test", {writing(buffer)})[0],
                                buffer.size() / ranks->size(),
                                buffer.dtype()};
    transport->follow_stream();
    transport->start({&collective, 1})->finish();
  }
};

void launch_many(const Array& buffer) {
  for (int i = 0; i < 3000; ++i) assign(buffer, Scalar(i));
}

TEST_CASE("the host stays close enough to the GPU that no launch blocks", "[mocks]") {
  const std::int64_t before = mock_counts().blocked_calls;
  launch_many(filled(1, 0, DType::Float32, last_gpu()));
  const Tensor x = ones({1, 1}, {.device = last_gpu()});
  for (int i = 0; i < 2000; ++i) matmul(x, x);
  for (int i = 0; i < 2000; ++i) array_of({1}, DType::Float64, last_gpu());
  CHECK(mock_counts().blocked_calls == before);
}

TEST_CASE("the library is done with a host's buffer when its last tensor has gone", "[mocks]") {
  const BufferOptions on_gpu{.device = last_gpu()};
  const Array memory = array_of({1, 2}, DType::Float64, last_gpu());
  auto* buffer = reinterpret_cast<double*>(Pins("test", {writing(memory)})[0]);
  const Tensor copy = copy_buffer(buffer, {2}, on_gpu);
  CHECK(mock_counts().finished_launches == mock_counts().launches);
  const Tensor twice = 2 * borrow_buffer(buffer, {2}, on_gpu);
  CHECK(mock_counts().finished_launches == mock_counts().launches);
  CHECK((copy + twice).to_vector<double>() == std::vector<double>{3, 6});

  // That wait must not swallow the report of a bad index.
  index_select(adopt_buffer(
                   buffer, {2}, [] {}, on_gpu),
               0, to(from_vector(std::vector<std::int64_t>{5}), last_gpu()));
  CHECK_ERROR(synchronize(last_gpu()), "index 5 is out of range");
}

TEST_CASE("uploads keep their order, and their source may be reused at once") {
  // Together they pass through the ring of stages more than once.
  const std::int64_t size = 700'001;
  std::vector<std::int64_t> source(size);
  std::vector<Array> arrays;
  for (std::int64_t i = 0; i < 8; ++i) {
    std::iota(source.begin(), source.end(), i * size);
    upload(arrays.emplace_back(Array::empty("test", size, DType::Int64, last_gpu())),
           source.data());
  }
  std::vector<std::int64_t> got(size);
  for (std::int64_t i = 0; i < 8; ++i) {
    std::iota(source.begin(), source.end(), i * size);
    download(got.data(), arrays[i]);
    CHECK((got == source));
  }
}

TEST_CASE("a GPU that is full throws, and can be used afterwards") {
  const Device gpu = last_gpu();
  CHECK_THROWS_AS(Array::empty("test", std::int64_t{1} << 40, DType::Float32, gpu), OutOfMemory);
  CHECK(values_of(filled(2, 3, DType::Float32, gpu)) == std::vector<double>{3, 3});
}

TEST_CASE("memory is given back only after the kernels that use it") {
  const Device gpu = last_gpu();
  const Array copy = copied(filled(5000, 3, DType::Float64, gpu), DType::Float32);
  const std::size_t reserved = memory_stats(gpu).reserved_bytes;
  empty_cache(gpu);
  CHECK(memory_stats(gpu).reserved_bytes <= reserved - 5000 * sizeof(double));
  CHECK(values_of(copy) == std::vector<double>(5000, 3));
}

TEST_CASE("the host's current device is left as it was") {
  set_current_gpu(0);
  CHECK(values_of(array_of({1, 2}, DType::Float32, last_gpu())) == std::vector<double>{1, 2});
  CHECK(current_gpu() == 0);
}

TEST_CASE("a pending item waits for no more than its own tensor", "[mocks]") {
  const Tensor x = full({}, 7.0, {.device = last_gpu()});
  PendingItem(x).get();
  const PendingItem pending(x);
  for (int i = 0; i < 200; ++i) x.add_(1);
  const std::int64_t before = mock_counts().host_waits;
  CHECK(pending.get() == 7);
  CHECK(mock_counts().host_waits == before);
  CHECK(mock_counts().finished_launches < mock_counts().launches);

  const Tensor bad = index_select(x.reshape(1), 0, to(full(1, 5), last_gpu()));
  CHECK_ERROR(PendingItem(bad).get(), "index 5 is out of range");
}

TEST_CASE("downloads keep their own bytes, however many are pending") {
  constexpr std::int64_t kLong = 1300;
  const Array array = Array::empty("test", kLong, DType::Int64, last_gpu());
  std::vector<std::shared_ptr<Download>> downloads;
  for (std::int64_t i = 0; i < 400; ++i) {
    assign(array, Scalar(i));
    const Pins pins("test", {reading(array)});
    downloads.push_back(driver(last_gpu()).start_download(pins.stream(), pins[0], array.bytes()));
  }
  for (std::int64_t i = 400; i-- > 0;) {
    downloads[i]->wait();
    const std::vector<std::int64_t> expected(kLong, i);
    REQUIRE(std::memcmp(downloads[i]->bytes.data(), expected.data(), array.bytes()) == 0);
  }
}

TEST_CASE("threads share a GPU") {
  std::vector<double> totals(3);
  std::vector<std::thread> threads;
  threads.reserve(totals.size());
  for (double& total : totals) {
    threads.emplace_back([&total] {
      const Array sum = filled(1, 0, DType::Float32, last_gpu());
      for (int i = 1; i <= 100; ++i) {
        accumulate(sum, array_of({double(i)}, DType::Float32, last_gpu()), false);
      }
      total = values_of(sum)[0];
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(totals == std::vector<double>(3, 5050));
}

TEST_CASE("a transfer follows the kernels before it, and precedes those after its end", "[ranks]") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64, DType::Int64);
  const Job job;
  set_current_gpu(0);
  const int ranks = job.ranks->size();
  const int rank = job.ranks->rank();
  const std::int64_t section = 301;
  const Array buffer = filled({ranks, section}, -1, dtype, job.gpu);

  assign(buffer.selected(0, rank), Scalar(rank + 1));
  job.run(Collective::Kind::Gather, buffer);
  map<functors::Mul>("test", buffer, {buffer, Scalar(rank + 1)});
  job.run(Collective::Kind::Sum, buffer);
  const Array result = copied(buffer.selected(0, rank), dtype);

  const int expected = (rank + 1) * ranks * (ranks + 1) / 2;
  CHECK(values_of(result) == std::vector<double>(section, expected));
}

TEST_CASE("a rank serves a transfer while its host is in a round", "[ranks]") {
  const Job job;
  const Array buffer = filled(job.ranks->size(), job.ranks->rank(), DType::Float32, job.gpu);
  job.run(Collective::Kind::Gather, buffer);
  double last = job.ranks->rank() == 0 ? values_of(buffer).back() : 0;
  job.ranks->broadcast(std::as_writable_bytes(std::span(&last, 1)), 0);
  CHECK(last == job.ranks->size() - 1);
}

TEST_CASE("two ranks on one GPU are refused", "[ranks]") {
  const auto ranks = Communicator::open({});
  if (ranks->local_size() == 1) return;
  CHECK_ERROR(driver(last_gpu()).connect(*ranks, last_gpu()), "ranks 0 and 1 are on one GPU");
}

TEST_CASE("a transport outlasts the transfers that nobody waited for", "[ranks]") {
  Job job;
  const Array buffer = filled(job.ranks->size(), job.ranks->rank(), DType::Float32, job.gpu);
  job.run(Collective::Kind::Gather, buffer);
  job.transport.reset();
  CHECK(values_of(buffer).back() == job.ranks->size() - 1);
}

TEST_CASE("only one thread at a time has transfers on a GPU", "[ranks]") {
  const auto on_another_thread = [] {
    std::string error;
    std::thread([&] {
      try {
        const Job job;
      } catch (const Error& cause) {
        error = cause.what();
      }
    }).join();
    return error;
  };
  {
    const Job first;
    const Job second;
    const bool refused = on_another_thread().find("on the same GPU") != std::string::npos;
    CHECK(refused == (first.ranks->size() > 1));
  }
  CHECK(on_another_thread().empty());
}

// These need a process of their own, so they are hidden, and ctest names them.
TEST_CASE("no thread starts a context on a GPU that the program does not use", "[.]") {
  const auto on_new_thread = [](const auto& work) { std::thread(work).join(); };
  Tensor x;
  std::optional<PendingItem> pending;
  on_new_thread([&] { x = ones(1, {.device = last_gpu()}); });
  on_new_thread([&] { pending.emplace(x); });
  on_new_thread([&] { pending->get(); });
  on_new_thread([&] { pending.reset(); });
  on_new_thread([&] { synchronize(last_gpu()); });
  on_new_thread([&] { x = {}, empty_cache(last_gpu()); });
  CHECK(mock_counts().contexts == 1U << last_gpu().index);
}

TEST_CASE("NCCL needs no memory once it has connected, for a transfer of any size", "[.]") {
  const Job job;
  const Array buffer = filled({job.ranks->size(), 100'000}, 1, DType::Float64, job.gpu);
  mock_faults().spare_bytes = 4096;
  job.run(Collective::Kind::Sum, buffer);
  CHECK(values_of(buffer.selected(0, job.ranks->rank()).selected(0, 0))[0] == job.ranks->size());
}

// These end the job, so they are hidden, and ctest looks for the message.
TEST_CASE("the network fails", "[.]") {
  const Job job;
  const Array buffer = filled(job.ranks->size(), 0, DType::Float32, job.gpu);
  filled(1000, 0, DType::Float32, job.gpu);
  mock_faults().network_broken = job.ranks->rank() == 1;
  job.run(Collective::Kind::Gather, buffer);
  SECTION("reading") { values_of(buffer); }
  SECTION("freeing") { empty_cache(job.gpu); }
  SECTION("launching") { launch_many(buffer); }
  FAIL("the job went on");
}

TEST_CASE("a peer stalls", "[.]") {
  const Job job(2);
  const Array buffer = filled(job.ranks->size(), 0, DType::Float32, job.gpu);
  mock_faults().network_stalled = true;
  job.run(Collective::Kind::Gather, buffer);
  SECTION("launching") { launch_many(buffer); }
  SECTION("blocked") {
    mock_faults().queue_length = 50;  // as if the host's own kernels filled the rest
    launch_many(buffer);
  }
  FAIL("the job went on");
}

TEST_CASE("a peer stalls while NCCL connects", "[.]") {
  mock_faults().network_stalled = true;
  const Job job(2);
  FAIL("the job went on");
}

}  // namespace
