// Trains a small model, and has rank 1 go wrong in the way that the argument names.

#include <shardgrad/shardgrad.h>
#include <unistd.h>

#include <sys/resource.h>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string_view>
#include <thread>

namespace sg = shardgrad;

namespace {

void go_wrong(std::string_view how, std::optional<sg::World>& world) {
  if (how == "uncaught" || how == "unwinding") throw std::runtime_error("the data ran out");
  if (how == "exit") std::exit(EXIT_SUCCESS);
  if (how == "bad_disk") {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit none{0, 0};
    setrlimit(RLIMIT_FSIZE, &none);
  }
  if (how == "killed") std::raise(SIGKILL);
  if (how == "mismatch") world->barrier();
  if (how == "other_thread") std::thread([&] { world.reset(); }).join();
  if (how.starts_with("stuck")) pause();
}

void train(std::string_view how) {
  sg::WorldOptions options;
  if (how == "stuck_with_option") options.timeout_seconds = 3;
  std::optional<sg::World> world(std::in_place, options);
  std::cout << "process " << getpid() << std::endl;
  const bool culprit = world->rank() == 1;

  if (how == "unsharded") {
    const sg::Tensor w = sg::ones(3).requires_grad_();
    (w * world->rank()).sum().backward();
    const sg::NoGrad unrecorded;
    if (culprit) w.sub_(w.grad());
  }

  const sg::nn::Linear model(16, culprit && how == "other_model" ? 17 : 16);
  sg::ShardOptions sharding{.unit_bytes = 0};
  if (how == "bad_disk") {
    sharding.offload = sg::Offload::to_folder(std::filesystem::temp_directory_path());
  }
  sg::shard(model.parameters(), *world, sharding);
  sg::optim::SGD optimizer(model.parameters());
  for (int step = 0; step < 3; ++step) {
    if (culprit && step == 1) {
      if (how == "return") return;
      go_wrong(how, world);
    }
    model(sg::randn({2, 16})).sum().backward();
    optimizer.step();
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view how = argc > 1 ? argv[1] : "";
  if (how != "unwinding") {
    train(how);
    return EXIT_SUCCESS;
  }
  try {
    train(how);
  } catch (const sg::Error& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  } catch (const std::runtime_error&) {
    // The culprit keeps quiet, so the status and the message must come from the others.
  }
}
