// Writes what a pretrained ResNet-18 computes, for scripts/dev/compare_timm.py.

#include <iostream>

#include "samples/images/resnet.h"

int main(int argc, char** argv) {
  namespace sg = shardgrad;
  if (argc != 5) {
    std::cerr << "usage: resnet_probe WEIGHTS INPUTS RESULTS float32|float64\n";
    return 2;
  }
  sg::World world;
  if (std::string_view(argv[4]) == "float64") sg::set_default_dtype(sg::DType::Float64);
  samples::ResNet18 model({.across = world});
  sg::shard(model.parameters(), world);
  sg::load(model.state_dict(), argv[1]);
  const sg::Parameters inputs = sg::read_tensors(argv[2]);
  const sg::Tensor images = inputs["pixels"] / 127.5 - 1;

  model.eval();
  sg::Parameters results{{"logits", model(images).detach()}};
  model.train();
  const auto own = [&](const sg::Tensor& all) {
    return sg::chunk(all, world.size())[world.rank()];
  };
  sg::cross_entropy(model(own(images)), own(inputs["labels"])).backward();
  results.add("gradients", model.parameters().grads());
  results.add("buffers", model.buffers());
  sg::save(results, argv[3]);
}
