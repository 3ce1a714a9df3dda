// A simulation that owns MPI, and trains a surrogate of its own time step as it runs.
//
// All ranks advance a reaction and diffusion on a ring. All but the last also learn to predict
// the change in a cell from its neighbourhood, each from as many batches as it has time for.

#include <mpi.h>
#include <shardgrad/shardgrad.h>
#include <shardgrad/sharding/from_mpi.h>

#include <cmath>
#include <cstdio>

#include "job/flags.h"

namespace sg = shardgrad;

namespace {

constexpr std::int64_t kCells = 128;  // on each rank
constexpr int kSteps = 600;
constexpr int kStepsBetweenRestarts = 20;

/// The host's solver, which knows nothing of shardgrad.
class Ring {
 public:
  Ring() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
  }

  void restart(int run) {
    for (std::int64_t i = 0; i < kCells; ++i) {
      const auto x = static_cast<double>(rank_ * kCells + i);
      field[i + 1] = static_cast<float>(0.5 * std::sin(0.37 * x + run) +
                                        0.4 * std::sin(1.9 * x * (run % 5 + 1)));
    }
  }

  /// Exchanges the halo, and computes u″ / 4 + (u − u³) / 10.
  void compute_change() {
    const int left = (rank_ + ranks_ - 1) % ranks_;
    const int right = (rank_ + 1) % ranks_;
    MPI_Sendrecv(&field[1], 1, MPI_FLOAT, left, 0, &field.back(), 1, MPI_FLOAT, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&field[kCells], 1, MPI_FLOAT, right, 1, &field.front(), 1, MPI_FLOAT, left, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (std::int64_t i = 0; i < kCells; ++i) {
      const float u = field[i + 1];
      change[i] = (field[i] - 2 * u + field[i + 2]) / 4 + (u - u * u * u) / 10;
    }
  }

  void advance() {
    for (std::int64_t i = 0; i < kCells; ++i) field[i + 1] += change[i];
  }

  std::vector<float> field = std::vector<float>(kCells + 2);
  std::vector<float> change = std::vector<float>(kCells);

 private:
  int rank_ = 0;
  int ranks_ = 1;
};

struct Network : sg::nn::Module {
  sg::nn::Linear hidden{3, 32}, out{32, 1};
  void visit(sg::nn::Visitor& v) override {
    v("hidden", hidden);
    v("out", out);
  }
  sg::Tensor operator()(const sg::Tensor& x) const { return out(sg::tanh(hidden(x))).squeeze(1); }
};

/// The part of the host that uses shardgrad, on a communicator of its own.
class Surrogate {
 public:
  Surrogate(MPI_Comm learners, std::optional<sg::DeviceType> device, const Ring& ring)
      : world_({.communicator = sg::from_mpi(learners), .device = device}),
        // Overlapping windows on the host's own array: row i is cells i − 1, i and i + 1.
        stencils_(sg::borrow_buffer(ring.field.data(), {kCells, 3}, {.strides = sg::Dims{1, 1}})),
        changes_(sg::borrow_buffer(ring.change.data(), {kCells})) {
    sg::shard(network_.parameters(), world_, {.unit_bytes = 0, .gather_budget = 0});
    if (world_.rank() == 0) {
      std::printf("%d learners on %s\n", world_.size(), to_string(world_.device()).c_str());
    }
  }

  void learn(int step) {
    optimizer_.zero_grad();
    const int batches = 1 + (step + world_.rank()) % 3;  // the ranks diverge
    for (int batch = 0; batch < batches; ++batch) {
      const auto part = [&](const sg::Tensor& all) {
        return all.slice(0, batch, kCells, 3).to(world_.device());
      };
      (sg::mse_loss(network_(part(stencils_)), part(changes_)) / batches).backward();
    }
    optimizer_.set_lr(0.03 * (1 - static_cast<double>(step) / kSteps));
    optimizer_.step();
  }

  /// The error as a share of the change itself. Rank 0 alone computes it, while the others serve.
  double error() {
    const sg::NoGrad unrecorded;
    double share = 0;
    if (world_.rank() == 0) {
      const sg::Tensor predicted = network_(stencils_.to(world_.device())).to(sg::Device::cpu());
      share = ((predicted - changes_).norm() / changes_.norm()).item<double>();
    }
    world_.barrier();  // a rank serves no one once it is in the host's MPI calls
    return share;
  }

 private:
  sg::World world_;
  sg::Tensor stencils_, changes_;
  Network network_;
  sg::optim::Adam optimizer_{network_.parameters()};
};

bool simulate(std::optional<sg::DeviceType> device, int rank, int ranks) {
  const bool learns = rank < ranks - 1 || ranks == 1;
  MPI_Comm learners = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, learns ? 0 : MPI_UNDEFINED, rank, &learners);
  Ring ring;
  std::optional<Surrogate> surrogate;
  if (learns) {
    surrogate.emplace(learners, device, ring);
    MPI_Comm_free(&learners);  // the World has a duplicate
  }

  for (int step = 0; step < kSteps; ++step) {
    if (step % kStepsBetweenRestarts == 0) ring.restart(step / kStepsBetweenRestarts);
    ring.compute_change();
    if (surrogate) surrogate->learn(step);
    ring.advance();
  }

  ring.restart(1001);
  ring.compute_change();
  double error = surrogate ? surrogate->error() : 0;
  MPI_Bcast(&error, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  if (rank == 0) std::printf("on a new field the surrogate is off by %.1f%%\n", 100 * error);
  return error < 0.1;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  std::string device;
  samples::Flags flags("A simulation that owns MPI, and trains a surrogate of its own time step.");
  flags.choice("--device", device, "Where to train; by default a GPU if every learner has one",
               {"cpu", "cuda"});
  bool succeeded = true;
  try {
    if (const auto help = flags.parse(argc, argv)) {
      if (rank == 0) std::puts(help->c_str());
    } else {
      const sg::DeviceType type = device == "cpu" ? sg::DeviceType::Cpu : sg::DeviceType::Cuda;
      succeeded = simulate(device.empty() ? std::nullopt : std::optional(type), rank, ranks);
    }
  } catch (const sg::Error& error) {
    // The library has told every learner, but the rest of the job is the host's to end.
    if (rank == 0) {
      std::fprintf(stderr, "embed_host: %s\n", error.what());
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
    succeeded = false;
  }
  MPI_Barrier(MPI_COMM_WORLD);  // no rank may be finalising while rank 0 aborts
  MPI_Finalize();
  return succeeded ? 0 : 1;
}
