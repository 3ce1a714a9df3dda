// A program that uses the names that the manual shows, and loads a checkpoint of format 1. This
// file has what concerns the process, the ranks and files.
//
// usage: test_compatibility format-1.safetensors SCRATCH_FILE

#include <shardgrad/sharding/from_mpi.h>

#include <cstdio>

#include "expect.h"

namespace {

int failures = 0;

void use_process_settings() {
  EXPECT(sg::default_dtype() == DType::Float32 && sg::num_threads() == 1 && !sg::allow_tf32());
  sg::set_default_dtype(DType::Float64);
  sg::set_default_device(sg::Device::cpu());
  sg::set_num_threads(1);
  sg::set_allow_tf32(true);
  sg::synchronize();
  EXPECT(sg::zeros(1).dtype() == DType::Float64 && sg::zeros(1).device() == sg::default_device());
  EXPECT(sg::allow_tf32());

  constexpr std::size_t kBytes = 1 << 20;
  const auto allocate = [] { sg::arange(kBytes / 8); };
  allocate();
  const sg::MemoryStats stats = sg::memory_stats();
  EXPECT(stats.peak_allocated_bytes >= kBytes && stats.allocated_bytes < kBytes);
  EXPECT(stats.reserved_bytes >= stats.allocated_bytes && stats.system_allocations > 0);
  sg::reset_peak_memory();
  sg::empty_cache();
  EXPECT(sg::memory_stats(sg::Device::cpu()).peak_allocated_bytes < kBytes);
  sg::set_memory_limit(kBytes / 2);
  EXPECT(throws<sg::OutOfMemory>(allocate));
  sg::set_memory_limit({});
  EXPECT(!throws(allocate));
}

void use_ranks(sg::World& world) {
  const double ranks = world.size();
  const double mean = (ranks + 1) / 2;
  const Tensor own = reals({world.rank() + 1.0});
  EXPECT(world.device() == sg::Device::cpu());
  EXPECT(is(world.broadcast(own, world.size() - 1), {ranks}));
  EXPECT(is(world.all_reduce(own, sg::ReduceOp::Sum), {ranks * mean}));
  EXPECT(is(world.all_reduce(own, sg::ReduceOp::Mean), {mean}));
  EXPECT(is(world.all_reduce(own, sg::ReduceOp::Max), {ranks}));
  EXPECT(is(world.all_reduce(own, sg::ReduceOp::Min), {1}));
  EXPECT(is(world.all_gather(own)[-1], {ranks}));

  const Tensor w = counting(3).requires_grad_();
  sg::shard({{"w", w}}, world,
            sg::ShardOptions{.unit_bytes = 0, .gather_budget = 0, .gradient_budget = 0});
  const Tensor loss = (own * w * w).sum();
  EXPECT(w.is_sharded() && world.stats().units > 0 && world.stats().claimed_units == 1);
  EXPECT(same(sg::grad(loss, {w}, {.retain_graph = true, .reduce = false})[0], 2 * own * w));
  loss.backward();
  EXPECT(same(w.grad(), 2 * mean * w));
  world.barrier();

  const sg::WorldStats stats = world.stats();
  EXPECT(stats.gathered_bytes <= stats.peak_gathered_bytes);
  EXPECT(stats.gradient_bytes <= stats.peak_gradient_bytes);
  EXPECT(ranks == 1 || (stats.rounds > 0 && stats.gathers > 0 && stats.reductions > 0));
  world.reset_stats();
  EXPECT(world.stats().gathers == 0 && world.stats().evictions == 0);
}

void use_files(const std::string& path) {
  const Tensor w = reals({1, 2.5});
  for (const sg::Precision precision : {sg::Precision::Float16, sg::Precision::BFloat16,
                                        sg::Precision::Float32, sg::Precision::Float64}) {
    sg::save({{"old", w}, {"extra", w + 1}}, path,
             sg::SaveOptions{
                 .precision = precision, .max_file_bytes = 8, .metadata = {{"note", "kept"}}});
    const sg::CheckpointHeader header = sg::read_header(path);
    EXPECT(header.shapes.at("old") == std::vector<std::int64_t>{2});
    EXPECT(header.metadata.at("note") == "kept");
    EXPECT(is(sg::read_tensors(path)["extra"], {2, 3.5}));

    const sg::Parameters target{{"new", sg::zeros(2)}, {"absent", sg::zeros(1)}};
    const auto rename = [](const std::string& name) { return name == "old" ? "new" : name; };
    const sg::LoadReport report =
        sg::load(target, path, sg::LoadOptions{.strict = false, .rename = rename});
    EXPECT(same(target["new"], w) && report.missing_keys == std::vector<std::string>{"absent"});
    EXPECT(report.unexpected_keys == std::vector<std::string>{"extra"});
  }
}

struct Saved : sg::nn::Module {
  sg::nn::Linear fc{3, 2};
  Tensor gain = sg::nn::parameter(2, DType::BFloat16);
  Tensor seen = sg::zeros({}, {.dtype = DType::Int64});

  void visit(sg::nn::Visitor& v) override {
    v("fc", fc);
    v("gain", gain);
    v.buffer("seen", seen);
  }
};

// Release 0.1 wrote the file on 2 ranks. Each parameter was 1, 2, 3 and so on, and so was its
// gradient, and this optimizer took one step: that moved each element by the learning rate.
void load_format_1(sg::World& world, const std::string& path) {
  sg::set_default_dtype(DType::Float32);
  const Saved model;
  sg::shard(model.parameters(), world);
  sg::optim::AdamW optimizer(model.parameters(), {.lr = 0.001, .weight_decay = 0});
  sg::Parameters all;
  all.add("model", model.state_dict());
  all.add("optimizer", optimizer.state_dict());
  sg::load(all, path);

  EXPECT(sg::read_header(path).metadata.at("shardgrad_format") == "1");
  EXPECT(same(model.fc.weight, counting({2, 3}) - 0.001) && is(model.fc.bias, {0.999, 1.999}));
  EXPECT(is(model.gain, {1, 2}) && is(all["optimizer.gain.master"], {0.999, 1.999}));
  EXPECT(is(model.seen, {64}));
  for (const auto& [name, tensor] : model.parameters()) {
    const Tensor gradient = counting(tensor.shape());
    EXPECT(is(optimizer.state_dict()[name + ".step"], {1}));
    EXPECT(same(optimizer.state_dict()[name + ".exp_avg"], 0.1 * gradient));
    EXPECT(same(optimizer.state_dict()[name + ".exp_avg_sq"], 0.001 * gradient * gradient));
  }

  // With a gradient of 0 only the loaded moments move it: by (0.09 / 0.19) / √(0.999 / 1.999).
  (0 * model.fc.bias).sum().backward();
  optimizer.step();
  EXPECT(same(model.fc.bias, counting(2) - 0.001 * 1.670058));
}

}  // namespace

void expect(bool holds, const char* what, const char* file, int line) {
  if (holds) return;
  ++failures;
  std::fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, what);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s format-1.safetensors SCRATCH_FILE\n", argv[0]);
    return 2;
  }
  use_process_settings();
  use_tensors();
  use_ops();
  use_gradients();
  use_modules();
  use_optimizers();
  use_long_sequences();
  use_simulation();

  MPI_Init(nullptr, nullptr);
  use_jobs();
  {
    const sg::MpiCommunicator everyone = sg::from_mpi(MPI_COMM_WORLD);

    sg::World world(sg::WorldOptions{
        .communicator = everyone, .device = sg::DeviceType::Cpu, .timeout_seconds = 120});
    use_ranks(world);
    if (world.rank() == 0) use_files(argv[2]);
#ifdef WITH_MODELS
    if (world.size() == 1) use_models();
#endif
    load_format_1(world, argv[1]);
  }
  MPI_Finalize();
  return failures == 0 ? 0 : 1;
}
