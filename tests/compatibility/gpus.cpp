// The names for GPU hosts: a World's GPU, and the tensors of DLPack 1.

#include <array>

#include "expect.h"

void use_later_names() {
  const sg::World world({.device = sg::DeviceType::Cpu, .gpu = 0});
  EXPECT(world.device() == sg::Device::cpu());

  const std::array<float, 2> values{1, 2};
  DLManagedTensorVersioned* exported =
      sg::to_dlpack_versioned(sg::borrow_buffer(values.data(), {2}));
  const sg::Tensor again = sg::from_dlpack_versioned(exported);
  EXPECT(again.sum().item<double>() == 3);
  EXPECT(throws([&] { again.zero_(); }));
}
