// What attention launches and allocates, as the mocks count it.

#include "tests/cuda/gpu.h"

namespace {

using namespace testing;
using sg::DType;
using sg::Tensor;
using Tensors = std::vector<Tensor>;

Tensor leaf(const sg::Dims& shape, DType dtype = DType::BFloat16) {
  return sg::randn(shape, {.dtype = dtype, .device = last_gpu()}).requires_grad_();
}

TEST_CASE("on tensor cores nothing is copied or added beside the passes", "[mocks]") {
  const Tensors x = sg::split_with_sizes(leaf({2, 20, 8, 16}).transpose(1, 2), {4, 2, 2}, 1);
  const Tensor g = leaf({2, 20, 4 * 16}).detach();
  const sg::AttentionOptions options{.attn_mask = (sg::arange(20) < 17).to(last_gpu()),
                                     .dropout_p = 0.1,
                                     .is_causal = true,
                                     .enable_gqa = true};
  Tensor y;
  CHECK(
      launches_of([&] {
        y = sg::scaled_dot_product_attention(x[0], x[1], x[2], options).transpose(1, 2).flatten(2);
      }) == 1);
  Tensors first;
  CHECK(launches_of([&] { first = sg::grad(y, x, {.grad_outputs = {g}, .create_graph = true}); }) ==
        2);
  // As for a loss with a penalty, both derivatives add to the same gradients.
  CHECK(launches_of([&] {
          sg::grad({y, first[0], first[1], first[2]}, x, {.grad_outputs = {g, x[0], x[1], x[2]}});
        }) == 3 + 2);
}

struct Bill {
  std::size_t launches, mebibytes;
  double milliseconds_on_paper;
};

/// For causal attention on [8, 12, 2048, 64] and so many derivatives, with the operands' memory.
Bill bill_of(int order, DType dtype, const Tensor& segment_ids = {}) {
  const sg::Dims shape{8, 12, 2048, 64};
  const Tensors x{leaf(shape, dtype), leaf(shape, dtype), leaf(shape, dtype)};
  const Tensor g = leaf(shape, dtype).detach();
  const auto log_to = module_function<decltype(mocks_log_to)>("mocks_log_to");
  std::vector<MockLaunch> log;
  sg::reset_peak_memory(last_gpu());
  log_to(&log);
  Tensors last{sg::scaled_dot_product_attention(x[0], x[1], x[2],
                                                {.is_causal = true, .segment_ids = segment_ids})};
  for (int i = 1; i <= order; ++i) {
    last = sg::grad(last, x, {.grad_outputs = Tensors(last.size(), g), .create_graph = i < order});
  }
  log_to(nullptr);
  Bill bill{log.size(), sg::memory_stats(last_gpu()).peak_allocated_bytes >> 20, 0};
  for (const MockLaunch& launch : log) bill.milliseconds_on_paper += 1e3 * launch.seconds_on_paper;
  return bill;
}

// One matrix of these scores would be 1,536 MiB. The mocks must be idle.
TEST_CASE("long attention holds no scores, and its launches are large", "[.]") {
  const Bill narrow = bill_of(2, DType::BFloat16);
  CHECK(narrow.launches == 6);
  CHECK(narrow.mebibytes <= 300);
  CHECK(narrow.milliseconds_on_paper <= 3.5);
  // The 29 products of the lower triangles take this long at 250 TFLOP/s.
  CHECK(narrow.milliseconds_on_paper >= 2.98);

  const Bill wide = bill_of(2, DType::Float32);
  CHECK(wide.launches <= 200);
  CHECK(wide.mebibytes <= 2000);

  const Bill third = bill_of(3, DType::BFloat16);
  CHECK(third.milliseconds_on_paper / static_cast<double>(third.launches) >= 0.010);

  // Eight segments leave an eighth of the pairs, in tiles that are less full.
  const Tensor ids = sg::arange(8).unsqueeze(1).expand({8, 256}).flatten();
  CHECK(bill_of(2, DType::BFloat16, ids).milliseconds_on_paper <= narrow.milliseconds_on_paper / 4);
  CHECK(bill_of(2, DType::Float32, ids).milliseconds_on_paper <= wide.milliseconds_on_paper / 3);
  CHECK(bill_of(3, DType::BFloat16, ids).milliseconds_on_paper <= third.milliseconds_on_paper / 3);
}

}  // namespace
