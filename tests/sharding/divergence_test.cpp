// Ranks that drop layers at random move little more than ranks in lockstep.

#include <algorithm>
#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "shardgrad/sharding/tensors/shards.h"
#include "tests/sharding/support/stage.h"

using namespace testing;
using namespace sg::detail;

namespace {

constexpr int kUnits = 24;
constexpr std::size_t kGatheredUnits = 3;
constexpr std::size_t kGradientUnits = 2;

/// What one step takes.
struct Cost {
  double transfers = 0;  ///< Gathers and reductions.
  double rounds = 0;
  double blocking_rounds = 0;
};
using Traffic = std::vector<Cost>;

/// With one unit a layer.
Traffic traffic(const sg::Parameters& layers, int rank, double drop, int steps,
                const std::function<sg::WorldStats()>& stats) {
  std::mt19937 engine(rank);
  sg::optim::SGD optimizer(layers);
  Traffic counts;
  for (int step = 0; step < steps; ++step) {
    const sg::WorldStats before = stats();
    sg::Tensor x = sg::ones_like(layers.begin()->second).requires_grad_();
    for (const auto& [name, weight] : layers) {
      if (static_cast<double>(engine()) >= drop * std::mt19937::max()) x = x * weight;
    }
    x.sum().backward();
    optimizer.step();
    const auto rise = [&, after = stats()](std::uint64_t sg::WorldStats::*counter) {
      return static_cast<double>(after.*counter - before.*counter);
    };
    using Stats = sg::WorldStats;
    counts.push_back({rise(&Stats::gathers) + rise(&Stats::reductions), rise(&Stats::rounds),
                      rise(&Stats::rounds) - rise(&Stats::background_rounds)});
  }
  return counts;
}

double mean_of(const Traffic& counts, int first_step = 0, double Cost::*count = &Cost::transfers) {
  double sum = 0;
  for (const Cost& step : std::span(counts).subspan(first_step)) sum += step.*count;
  return sum / static_cast<double>(counts.size() - first_step);
}

/// Where simulated ranks, one a thread, fold their values into one.
class Table {
 public:
  explicit Table(int ranks) : ranks_(ranks) {}

  int ranks() const { return ranks_; }

  void fold(std::span<std::byte> value, FunctionRef<void(const void*, void*)> merge) {
    std::unique_lock lock(mutex_);
    const unsigned turn = turn_;
    std::vector<std::byte>& total = totals_[turn % 2];
    arrived_ == 0 ? total.assign(value.begin(), value.end()) : merge(value.data(), total.data());
    if (++arrived_ == ranks_) {
      arrived_ = 0;
      ++turn_;
      turn_.notify_all();
    }
    lock.unlock();
    turn_.wait(turn);
    std::copy(total.begin(), total.end(), value.begin());
  }

 private:
  int ranks_;
  std::mutex mutex_;
  int arrived_ = 0;
  std::atomic<unsigned> turn_ = 0;
  std::array<std::vector<std::byte>, 2> totals_;
};

/// Moves nothing, since only the number of transfers is of interest.
class IdleTransport final : public Transport {
  struct Done final : Transfer {
    void finish() override {}
  };

  void connect(Team /*team*/) override {}
  void exchange(Team /*team*/, std::span<const Delivery> /*sends*/,
                std::span<const Delivery> /*receives*/) override {}
  std::unique_ptr<Transfer> start(std::span<const Collective> /*collectives*/) override {
    return std::make_unique<Done>();
  }
  void advance() override {}
  bool needs_polling() const override { return false; }
};

/// Has what rounds and meetings need. The rest serves only failures, which do not come up.
class SimulatedRank final : public Communicator {
 public:
  SimulatedRank(Table& table, int rank) : table_(table), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return table_.ranks(); }
  int local_rank() const override { return rank(); }
  int local_size() const override { return size(); }
  bool merged() override { return true; }
  void start_merge(void* value, std::size_t bytes, Merge fold) override {
    table_.fold({static_cast<std::byte*>(value), bytes},
                [&](const void* from, void* into) { fold(from, into); });
  }
  void any(std::span<std::uint8_t> bits) override {
    table_.fold(std::as_writable_bytes(bits), [&](const void* from, void* into) {
      for (std::size_t i = 0; i < bits.size(); ++i) {
        static_cast<std::uint8_t*>(into)[i] |= static_cast<const std::uint8_t*>(from)[i];
      }
    });
  }
  void broadcast(std::span<std::byte> bytes, int root) override {
    if (rank_ != root) std::fill(bytes.begin(), bytes.end(), std::byte{0});
    any({reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size()});
  }
  void wait(FunctionRef<bool()> done) override {
    while (!done()) background->advance();
  }
  std::unique_ptr<Transport> host_transport() override { return std::make_unique<IdleTransport>(); }

  std::vector<std::string> gather_texts(const std::string&) override { std::abort(); }
  [[noreturn]] void end_job(const std::string&) override { std::abort(); }

 private:
  Table& table_;
  int rank_;
};

/// Layers of one element, laid out as for one rank so that a buffer stays small.
sg::Parameters simulated_layers(Shards& shards) {
  const auto layout = std::make_shared<Layout>(std::vector<std::int64_t>{1}, 1);
  const std::size_t bytes = layout->size() * sizeof(float);
  const auto budgets = std::make_shared<Budgets>();
  budgets->gathers.limit = kGatheredUnits * bytes;
  budgets->gradients.limit = kGradientUnits * bytes;
  sg::Parameters layers;
  for (int i = 0; i < kUnits; ++i) {
    const sg::TensorOptions options{.dtype = sg::DType::Float32, .device = sg::Device::cpu()};
    const Array whole = array_of("layer", sg::ones(1, options));
    const auto unit = std::make_shared<Unit>();
    unit->placement = shards.coordinator().everyone();
    unit->layout = layout;
    unit->budgets = budgets;
    unit->members.emplace_back(std::to_string(i))
        .set_piece(array_of("layer", sg::ones(unit->own_elements(0).size(), options)));
    shards.coordinator().units().add(unit);
    shards.bind(whole.storage, unit, 0);
    layers.add(std::to_string(i), wrap_new(whole).requires_grad_());
  }
  return layers;
}

/// Each rank runs the engine and a coordinator as in a real job.
Traffic simulated_traffic(int ranks, double drop, int steps) {
  Table table(ranks);
  std::vector<Traffic> results(ranks);
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      const auto shards = std::make_shared<Shards>(std::make_unique<SimulatedRank>(table, rank),
                                                   sg::Device::cpu(), "");
      results[rank] = traffic(simulated_layers(*shards), rank, drop, steps,
                              [&] { return shards->coordinator().stats(); });
      shards->coordinator().shut_down(nullptr);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const auto count : {&Cost::transfers, &Cost::rounds}) {
    CHECK(std::all_of(results.begin(), results.end(), [&](const Traffic& one) {
      return mean_of(one, 0, count) == mean_of(results[0], 0, count);
    }));
  }
  return results[0];
}

}  // namespace

TEST_CASE("layer drop costs at most a fifth more than lockstep", "[ranks][divergence]") {
  const auto measure = [](double drop) {
    sg::Parameters layers;
    for (int i = 0; i < kUnits; ++i) layers.add(std::to_string(i), sg::nn::parameter(128));
    const std::size_t unit = unit_sizes(layers, 0).front();
    sg::shard(layers, world(),
              {.unit_bytes = 0,
               .gather_budget = kGatheredUnits * unit,
               .gradient_budget = kGradientUnits * unit});
    return mean_of(traffic(layers, world().rank(), drop, 50, [] { return world().stats(); }));
  };
  const double lockstep = measure(0);
  const double divergent = measure(0.1);
  CHECK(lockstep <= 3 * kUnits);
  CHECK(divergent <= 1.2 * lockstep);
}

TEST_CASE("1,000 simulated ranks fall into step once they know the order",
          "[divergence][long][cpu]") {
  const double lockstep = mean_of(simulated_traffic(4, 0, 5));
  const Traffic divergent = simulated_traffic(1000, 0.1, 5);
  CHECK(lockstep <= 3 * kUnits);
  // In the first step no rank knows where a layer that it skipped belongs.
  CHECK(divergent[0].transfers <= 2.5 * lockstep);
  CHECK(mean_of(divergent, 1) <= 1.2 * lockstep);
  CHECK(mean_of(divergent, 1, &Cost::rounds) <= 3 * kUnits);
}

TEST_CASE("1,000 simulated ranks in step take the rounds that 4 do", "[divergence][long][cpu]") {
  const Cost few = simulated_traffic(4, 0, 2).back();
  const Cost many = simulated_traffic(1000, 0, 2).back();
  CHECK(many.rounds == few.rounds);
  CHECK(many.transfers == few.transfers);
  CHECK(many.blocking_rounds <= 4);
}
