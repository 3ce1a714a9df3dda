#include <cstdlib>
#include <fstream>
#include <sstream>

#include "shardgrad/runtime/mpi/mpi_api.h"
#include "shardgrad/sharding/from_mpi.h"
#include "tests/cuda/gpu.h"
#include "tests/support/scratch.h"

namespace {

using namespace testing;

const sg::WorldOptions kOnGpus{.device = sg::DeviceType::Cuda};

sg::Tensor squared_error(const sg::nn::Linear& model, int rank, sg::Device device) {
  const sg::Tensor x = sg::to(seeded({20, 10}, 2 * rank), device);
  const sg::Tensor error = model(x) - sg::to(seeded({20, 10}, 2 * rank + 1), device);
  return (error * error).mean();
}

TEST_CASE("a program that never chooses a GPU, or chooses another's, trains on its own",
          "[ranks]") {
  const bool meddles = GENERATE(false, true);
  const int steps = meddles ? 50 : 1000;
  sg::nn::Linear reference{10, 10};
  sg::World world(kOnGpus);
  CHECK(world.device() == sg::Device::cuda(world.rank()));
  CHECK(sg::default_device() == world.device());

  sg::nn::Linear model = sg::clone(reference);
  model.to(world.device());
  sg::shard(model.parameters(), world, {.unit_bytes = 0, .gather_budget = 0});
  sg::optim::SGD optimizer(model.parameters(), {.lr = 0.01});
  for (int step = 0; step < steps; ++step) {
    if (meddles) set_current_gpu((world.rank() + step + 1) % (last_gpu().index + 1));
    optimizer.zero_grad();
    squared_error(model, world.rank(), world.device()).backward();
    optimizer.step();
  }
  CHECK(model.weight.grad().device() == world.device());

  sg::set_default_device(sg::Device::cpu());
  const sg::PerRank unsharded;
  sg::optim::SGD plain(reference.parameters(), {.lr = 0.01});
  for (int step = 0; step < steps; ++step) {
    plain.zero_grad();
    for (int rank = 0; rank < world.size(); ++rank) {
      (squared_error(reference, rank, sg::Device::cpu()) / world.size()).backward();
    }
    plain.step();
  }
  CHECK(distance(model.parameters(), reference.parameters()) < 1e-12);
}

TEST_CASE("operands on different devices name the op and both devices", "[ranks]") {
  sg::World world(kOnGpus);
  const sg::nn::Linear model{10, 10};
  sg::shard(model.parameters(), world);
  for (const sg::Device other : {sg::Device::cpu(), last_gpu()}) {
    if (other == world.device()) continue;
    const sg::Tensor x = sg::ones({2, 10}, {.device = other});
    CHECK_ERROR(model(x), "linear");
    CHECK_ERROR(model(x), to_string(other));
    CHECK_ERROR(model(x), to_string(world.device()));
  }
}

struct Transformer : sg::nn::Module {
  sg::nn::Embedding tokens{50, 16};
  sg::nn::LayerNorm norm{16};
  sg::nn::Linear mix{16, 16};
  bool recompute = false;

  void visit(sg::nn::Visitor& v) override {
    v("tokens", tokens);
    v("norm", norm);
    v("mix", mix);
  }

  sg::Tensor loss(const sg::Tensor& ids) const {
    const sg::Tensor embedded = tokens(ids);
    if (!recompute) return rest(embedded, ids);
    const sg::Tensor value =
        sg::checkpoint([this, ids](const sg::Tensor& x) { return rest(x, ids); }, embedded);
    return value + sg::grad(value, {embedded}, {.create_graph = true})[0].square().sum();
  }

  sg::Tensor rest(const sg::Tensor& embedded, const sg::Tensor& ids) const {
    const sg::Tensor x = sg::transpose(sg::reshape(norm(embedded), {2, 6, 2, 8}), 1, 2);
    const sg::Tensor y = sg::scaled_dot_product_attention(x, x, x, {.is_causal = true});
    const sg::Tensor z = sg::gelu(mix(sg::reshape(sg::transpose(y, 1, 2), {12, 16})));
    return sg::cross_entropy(sg::linear(sg::dropout(z, 0.1), tokens.weight), sg::reshape(ids, 12));
  }
};

/// Trains on one batch a rank, and returns the last loss without reading it.
sg::Tensor train(const Transformer& model, sg::optim::Optimizer& optimizer, int rank, int steps) {
  std::vector<std::int64_t> ids(12);
  for (int i = 0; i < 12; ++i) ids[i] = (7 * i + rank) % 50;
  sg::Tensor loss;
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    loss = model.loss(sg::from_vector(ids, {2, 6}));
    loss.backward();
    sg::nn::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
  }
  return loss;
}

TEST_CASE("sharded training gives the CPU's losses in every precision", "[ranks]") {
  const sg::DType dtype = GENERATE(sg::DType::Float64, sg::DType::Float32, sg::DType::BFloat16);
  sg::set_default_dtype(dtype);
  const auto last_loss = [](sg::DeviceType device) {
    sg::World world({.device = device});
    sg::manual_seed(1);
    const Transformer model;
    sg::shard(model.parameters(), world, {.unit_bytes = 0, .gather_budget = 0});
    sg::optim::AdamW optimizer(model.parameters(), {.lr = 0.01});
    return train(model, optimizer, world.rank(), 10).item<double>();
  };
  const double tolerance = dtype == sg::DType::Float64   ? 1e-11
                           : dtype == sg::DType::Float32 ? 1e-5
                                                         : 2e-2;
  CHECK(last_loss(sg::DeviceType::Cuda) ==
        Approx(last_loss(sg::DeviceType::Cpu)).epsilon(tolerance));
}

TEST_CASE("in a steady step the host never waits for the GPU", "[ranks][mocks]") {
  sg::World world(kOnGpus);
  Transformer model;
  model.recompute = GENERATE(false, true);
  sg::shard(model.parameters(), world, {.unit_bytes = 0, .gather_budget = 4096});
  sg::optim::AdamW optimizer(model.parameters());
  train(model, optimizer, world.rank(), 5);

  const std::int64_t before = mock_counts().host_waits;
  const sg::Tensor loss = train(model, optimizer, world.rank(), 5);
  CHECK(mock_counts().host_waits == before);
  CHECK(loss.item<double>() > 0);
  CHECK(mock_counts().host_waits > before);
}

TEST_CASE("no optimizer but L-BFGS waits for the GPU", "[ranks][mocks]") {
  sg::World world(kOnGpus);
  const sg::nn::Linear model{8, 8};
  const sg::Parameters matrices{{"weight", model.weight}};
  sg::shard(model.parameters(), world);
  const auto waits = [&](sg::optim::Optimizer&& optimizer) {
    std::int64_t before = 0;
    for (int step = 0; step < 5; ++step) {
      if (step == 3) before = mock_counts().host_waits;
      optimizer.zero_grad();
      model(sg::ones({2, 8})).sum().backward();
      optimizer.step();
    }
    return mock_counts().host_waits - before;
  };
  CHECK(waits(sg::optim::SGD(matrices, {.lr = 0.1, .momentum = 0.9})) == 0);
  CHECK(waits(sg::optim::RMSprop(matrices)) == 0);
  CHECK(waits(sg::optim::Lion(matrices)) == 0);
  CHECK(waits(sg::optim::Muon(matrices)) == 0);
}

/// A backward pass in which the last rank recomputes other values.
void go_astray(const sg::nn::Linear& model, const sg::World& world) {
  double shift = 0;
  const auto block = [&](const sg::Tensor& x) { return sg::tanh(model(x) + shift); };
  const sg::Tensor loss = sg::checkpoint(block, sg::ones({2, 4})).sum();
  if (world.rank() == world.size() - 1) shift = 1;
  loss.backward();
}

TEST_CASE("no rank saves weights after one of them has recomputed other values", "[ranks]") {
  sg::World world(kOnGpus);
  const sg::nn::Linear model{4, 4};
  // In groups of one, the first rank has all that there is to write.
  sg::shard(model.parameters(), world, {.group_size = GENERATE(false, true) ? 1 : world.size()});
  sg::optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  const SharedScratch folder(world);
  go_astray(model, world);
  optimizer.step();
  CHECK_ERROR(sg::save(model.parameters(), folder / "weights.safetensors"),
              "other values the second time, first in a tensor of shape [2, 4] that tanh needs");
  CHECK(!std::filesystem::exists(folder / "weights.safetensors"));
}

TEST_CASE("a loop that reads nothing hears of other values too") {
  const sg::Tensor x = sg::ones(3, {.device = last_gpu()}).requires_grad_();
  double shift = 0;
  const auto train_on = [&] {
    for (int step = 0; step < 200; ++step) {
      const sg::Tensor y =
          sg::checkpoint([&](const sg::Tensor& t) { return sg::exp(t + shift); }, x);
      if (step == 0) shift = 1;
      y.sum().backward();
    }
  };
  CHECK_ERROR(train_on(), "reports it late, so discard");
  sg::synchronize(last_gpu());
}

TEST_CASE("a checkpoint's fingerprints take a few launches, however many there are", "[mocks]") {
  const sg::Tensor x = sg::ones({3, 5}, {.device = last_gpu()}).requires_grad_();
  const auto block = [](sg::Tensor t) {
    for (int i = 0; i < 100; ++i) t = sg::sin(t.t());
    return t;
  };
  // Two for every 64 arrays, and the download.
  CHECK(launches_of([&] { sg::checkpoint(block, x); }) == launches_of([&] { block(x); }) + 5);
}

TEST_CASE("a World takes the GPU that it is told to", "[ranks]") {
  const int rank = world().rank();
  const sg::Device chosen = sg::Device::cuda(last_gpu().index - rank);
  CHECK(sg::World({.device = sg::DeviceType::Cuda, .gpu = chosen.index}).device() == chosen);
  CHECK(sg::World({.device = sg::DeviceType::Cpu, .gpu = 0}).device() == sg::Device::cpu());
  for (const int missing : {-1, 99}) {
    CHECK_ERROR(sg::World({.device = sg::DeviceType::Cuda, .gpu = rank == 0 ? missing : rank}),
                "rank 0: there is no device");
  }
}

TEST_CASE("sibling Worlds take different GPUs", "[ranks]") {
  const int rank = world().rank();
  const sg::World alone(
      {.communicator = sg::from_mpi(MPI_COMM_SELF), .device = sg::DeviceType::Cuda});
  CHECK(alone.device() == sg::Device::cuda(rank));
}

// The cases below need a process of their own, so they are hidden, and ctest names them.

TEST_CASE("a World ends with an error that its rank has not read", "[.]") {
  sg::World world(kOnGpus);
  const sg::nn::Linear model{4, 4};
  sg::shard(model.parameters(), world);
  go_astray(model, world);
}

TEST_CASE("GPUs are the default only if every rank has one", "[.]") {
  unsetenv("SHARDGRAD_DEVICE");
  const sg::World world;
  const bool enough = last_gpu().index >= world.size() - 1;
  CHECK(world.device() == (enough ? sg::Device::cuda(world.rank()) : sg::Device::cpu()));
  if (!enough) CHECK_ERROR(sg::World(kOnGpus), "ranks 0 and 1 are on one GPU");
}

TEST_CASE("a GPU that no kernel was built for is passed over, with a warning", "[.]") {
  mock_faults().devices_too_old = world().rank() == 1;
  unsetenv("SHARDGRAD_DEVICE");
  std::string warning;
  sg::set_warning_handler([&](const std::string& message) { warning = message; });
  CHECK(sg::World().device() == sg::Device::cpu());
  sg::set_warning_handler({});
  CHECK(warning.find("rank 1: cuda: failed to launch a kernel: no kernel image") !=
        std::string::npos);
  CHECK_ERROR(sg::World(kOnGpus), "no kernel image");
  CHECK_ERROR(sg::World({.gpu = world().rank()}), "no kernel image");
}

TEST_CASE("cuBLAS and NCCL get the memory that the allocator has cached", "[.]") {
  const sg::Device gpu = sg::Device::cuda(world().rank());
  const auto fill_with_cache = [&] {
    sg::zeros(1 << 20, {.device = gpu});
    mock_faults().spare_bytes = 4096;
  };
  fill_with_cache();
  sg::World on_gpus(kOnGpus);
  mock_faults().spare_bytes = 64 << 20;
  fill_with_cache();
  CHECK(on_gpus.all_reduce(sg::ones(1)).item<double>() == world().size());
  CHECK(sg::matmul(sg::ones({1, 3}), sg::ones({3, 1})).item<double>() == 3);
}

TEST_CASE("a module of another build is refused by name", "[.]") {
  CHECK_ERROR(sg::ones(1, {.device = sg::Device::cuda()}),
              "libother_module.so is the module of shardgrad 0.2.0+other, and this program has");
}

TEST_CASE("without a GPU a program runs on the CPU, and loads none of CUDA's libraries", "[.]") {
  unsetenv("SHARDGRAD_DEVICE");
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  CHECK(sg::World().device() == sg::Device::cpu());
  CHECK_ERROR(sg::World(kOnGpus), "driver");
  CHECK_ERROR(sg::ones(1, {.device = sg::Device::cuda()}), "driver");

  const auto mapped = [](const char* library) {
    std::ostringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    return maps.str().find(library) != std::string::npos;
  };
  for (const char* library : {"libcudart", "libcublas", "libnccl"}) CHECK(!mapped(library));
  // The real module is found, and every symbol in it resolves.
  CHECK(module_function<void>("shardgrad_cuda_backend") != nullptr);
  for (const char* library : {"libcudart", "libcublas", "libnccl"}) CHECK(mapped(library));
}

}  // namespace
