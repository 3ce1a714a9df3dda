#include <dlpack/dlpack.h>

#include "tests/support/testing.h"

using Values = std::vector<double>;

TEST_CASE("a copy is the tensor's own, and a borrowed buffer stays the host's") {
  Values host{1, 2, 3, 4, 5, 6};
  const sg::Tensor copy = sg::copy_buffer(host.data(), {2, 3});
  const sg::Tensor borrowed = sg::borrow_buffer(host.data(), {3, 2}, {.strides = sg::Dims{1, 3}});
  host[0] = 10;
  CHECK(copy.to_vector<double>() == Values{1, 2, 3, 4, 5, 6});
  CHECK(borrowed.to_vector<double>() == Values{10, 4, 2, 5, 3, 6});
  borrowed[2].mul_(-1);
  CHECK(host == Values{10, 2, -3, 4, 5, -6});

  const Values& constant = host;
  CHECK_ERROR(sg::borrow_buffer(constant.data(), 6).zero_(), "const buffer");
  CHECK(host[0] == 10);
}

TEST_CASE("an adopted buffer is released once, when no view or graph needs it") {
  Values host{1, 2, 3};
  int releases = 0;
  const sg::Tensor weight = sg::ones(2, {.requires_grad = true});
  const sg::Tensor loss =
      (sg::adopt_buffer(host.data(), 3, [&] { ++releases; }).slice(0, 1) * weight).sum();
  CHECK(releases == 0);
  loss.backward();
  CHECK(releases == 1);
  CHECK(weight.grad().to_vector<double>() == Values{2, 3});

  CHECK_ERROR(sg::adopt_buffer(host.data(), -1, [&] { ++releases; }), "negative size");
  CHECK(releases == 1);
}

TEST_CASE("a buffer that cannot be a tensor is refused") {
  Values host(4);
  CHECK_ERROR(sg::borrow_buffer<float>(nullptr, 3), "is null");
  CHECK_ERROR(sg::borrow_buffer(host.data(), 2, {.strides = -1}), "negative");
  CHECK_ERROR(sg::borrow_buffer(host.data(), 3, {.strides = INT64_MAX}), "too long");
  CHECK_ERROR(sg::borrow_buffer(host.data(), {2, 2}, {.strides = 1}), "do not fit");
  CHECK(sg::borrow_buffer<float>(nullptr, {0, 3}).sum().item<double>() == 0);
}

TEST_CASE("DLPack shares a view's elements in both directions") {
  const sg::DType dtype = GENERATE(sg::DType::Bool, sg::DType::Int64, sg::DType::BFloat16,
                                   sg::DType::Float32, sg::DType::Float64);
  const sg::Tensor view = sg::arange(12).to(dtype).reshape({3, 4}).slice(1, 1).t();
  DLManagedTensor* managed = sg::to_dlpack(view);
  const DLTensor& described = managed->dl_tensor;
  CHECK(described.device.device_type == kDLCPU);
  CHECK(described.dtype.bits == 8 * sg::element_size(dtype));
  CHECK(std::vector(described.strides, described.strides + 2) == std::vector<std::int64_t>{1, 4});

  const sg::Tensor back = sg::from_dlpack(managed);
  CHECK(back.dtype() == dtype);
  CHECK(testing::distance(back, view) == 0);
  back.zero_();
  CHECK(view.sum().item<double>() == 0);
}

TEST_CASE("a tensor of DLPack 1 may be read-only, and one of a later version is refused") {
  // As in DLPack 1, whose header this machine may lack.
  struct Versioned {
    std::uint32_t major, minor;
    int* deletions;
    void (*deleter)(Versioned*);
    std::uint64_t flags;
    DLTensor tensor;
  };
  Values values{1, 2};
  std::int64_t length = 2;
  int deletions = 0;
  Versioned lent{
      2,          0,
      &deletions, [](Versioned* self) { ++*self->deletions; },
      1,          {values.data(), {kDLCPU, 0}, 1, {kDLFloat, 64, 1}, &length, nullptr, 0}};
  const auto take = [&] {
    return sg::from_dlpack_versioned(reinterpret_cast<DLManagedTensorVersioned*>(&lent));
  };
  CHECK_ERROR(take(), "DLPack 2.0");
  lent.major = 1;
  CHECK_ERROR(take().zero_(), "cannot be written");
  auto* again = reinterpret_cast<Versioned*>(sg::to_dlpack_versioned(take()));
  CHECK((again->major == 1 && again->flags == 1 && again->tensor.data == values.data()));
  CHECK(deletions == 1);
  again->deleter(again);
  lent.flags = 0;
  take().zero_();
  CHECK(values == Values{0, 0});
  CHECK(deletions == 3);
}

TEST_CASE("narrow numbers come in by conversion") {
  std::vector<std::uint8_t> pixels{1, 2, 3, 4, 5, 255};
  const sg::Tensor turned = sg::copy_buffer(pixels.data(), {3, 2}, {.strides = sg::Dims{1, 3}});
  CHECK(turned.dtype() == sg::DType::Int64);
  CHECK(turned.to_vector<double>() == Values{1, 4, 2, 5, 3, 255});
  const std::int32_t least = INT32_MIN;
  CHECK(sg::copy_buffer(&least, {}).item<std::int64_t>() == INT32_MIN);
  const std::vector<sg::Float16Bits> halves{{0x3C00}, {0xC100}, {1}};
  CHECK(sg::copy_buffer(halves.data(), 3).to_vector<double>() == Values{1, -2.5, 0x1p-24});
  CHECK_ERROR(sg::copy_buffer<std::int16_t>(nullptr, 3), "is null");

  std::int64_t length = 2;
  int deletions = 0;
  DLManagedTensor managed{{pixels.data(), {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, &length, nullptr, 4},
                          &deletions,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  CHECK(sg::from_dlpack(&managed).to_vector<double>() == Values{5, 255});
  CHECK(deletions == 1);
}

TEST_CASE("an export keeps its elements alive, and then frees them") {
  const std::size_t before = sg::memory_stats().allocated_bytes;
  DLManagedTensor* managed = sg::to_dlpack(sg::nn::init::constant_(sg::nn::parameter(100), 7));
  const sg::Tensor other = sg::zeros(100);
  CHECK(static_cast<const double*>(managed->dl_tensor.data)[99] == 7);

  managed->dl_tensor.dtype.bits = 8;
  CHECK_ERROR(sg::from_dlpack(managed), "8 bits");
  managed->deleter(managed);
  CHECK(sg::memory_stats().allocated_bytes == before + 800);
}
