#include <shardgrad/shardgrad.h>

#include <cstdio>

namespace sg = shardgrad;

struct Critic : sg::nn::Module {
  sg::nn::Linear fc1{10, 100}, fc2{100, 100}, fc3{100, 1};
  void visit(sg::nn::Visitor& v) override {
    v("fc1", fc1);
    v("fc2", fc2);
    v("fc3", fc3);
  }
  sg::Tensor operator()(const sg::Tensor& x) const { return fc3(sg::relu(fc2(sg::relu(fc1(x))))); }
};

int main() {
  sg::World world;  // starts or adopts MPI, and binds this rank to its device
  Critic model;
  sg::shard(model.parameters(), world);
  sg::optim::AdamW optimizer(model.parameters(), {.lr = 1e-3});

  sg::Tensor x = sg::randn({32, 10}).requires_grad_();
  sg::Tensor dx = sg::grad(model(x).sum(), {x}, {.create_graph = true})[0];
  sg::Tensor penalty = sg::norm(dx, 2, {-1}).mean();
  penalty.backward();
  optimizer.step();

  std::printf("rank %d on %s: penalty %.6f\n", world.rank(), to_string(world.device()).c_str(),
              penalty.item<double>());
}
