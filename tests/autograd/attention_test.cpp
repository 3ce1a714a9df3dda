// Attention against its formula, and its memory. The op table has each option against PyTorch.

#include "shardgrad/autograd/engine/tensor_impl.h"
#include "tests/autograd/support/attention_formula.h"
#include "tests/autograd/support/orders.h"
#include "tests/support/products.h"

namespace {

using namespace testing;
using sg::DType;
using sg::Tensor;

Tensors leaves(const std::vector<sg::Dims>& shapes, DType dtype = DType::Float64) {
  Tensors x;
  for (const sg::Dims& shape : shapes) {
    x.push_back(seeded(shape, x.size()).to(dtype).requires_grad_());
  }
  return x;
}

/// A fourth operand is the mask.
template <class Attend>
Computation with(Attend attend, const sg::AttentionOptions& options) {
  return [=](const Tensors& x) {
    sg::AttentionOptions all = options;
    if (x.size() > 3) all.attn_mask = x[3];
    return attend(x[0], x[1], x[2], all);
  };
}

void check_formula(int order, const Tensors& x, const sg::AttentionOptions& options) {
  check_same_to(order, with(sg::scaled_dot_product_attention, options),
                with(attention_formula, options), x);
}

/// Options for 2 × 2 heads of this many queries and keys, alone and together.
std::vector<sg::AttentionOptions> some_options(std::int64_t queries, std::int64_t keys) {
  const Tensor lengths = sg::from_vector<std::int64_t>({keys - 2, keys / 3}, {2, 1, 1, 1});
  const Tensor padding = sg::arange(keys) < lengths;
  const Tensor left_padding = sg::where(sg::arange(keys) >= lengths, 0.0, -INFINITY);
  const Tensor holes = (seeded({2, keys, queries}, 9) > -0.5).transpose(1, 2);
  return {{},
          {.is_causal = true, .scale = 0.7},
          {.attn_mask = padding},
          {.attn_mask = left_padding, .is_causal = true},
          {.attn_mask = holes},
          {.attn_mask = seeded({queries, 1}, 8) > 0},
          {.dropout_p = 0.3},
          {.is_causal = true, .sliding_window = 3},
          {.sliding_window = 1 + queries / 4},
          {.attn_mask = holes, .dropout_p = 0.2, .is_causal = true, .sliding_window = queries / 2}};
}

}  // namespace

TEST_CASE("attention equals its formula to fourth order") {
  const Tensors x = leaves({{2, 2, 7, 3}, {2, 2, 6, 3}, {2, 2, 6, 2}});
  for (int i = 0; const sg::AttentionOptions& options : some_options(7, 6)) {
    INFO("options " << i++);
    check_formula(4, x, options);
  }
}

TEST_CASE("attention over several tiles equals its formula to fourth order", "[cpu]") {
  const auto [queries, keys] = GENERATE(std::pair(133, 70), std::pair(67, 150));
  const Tensors x = leaves({{2, 2, queries, 3}, {2, 2, keys, 3}, {2, 2, keys, 2}});
  for (int i = 0; const sg::AttentionOptions& options : some_options(queries, keys)) {
    INFO(queries << " queries, options " << i++);
    check_formula(4, x, options);
  }
}

TEST_CASE("attention within segments equals its formula, with every other option") {
  const std::int64_t size = GENERATE(7, 150);
  // Rows with other segments: of one position, inside a tile, and across tiles.
  const Tensor ends =
      sg::from_vector<std::int64_t>({1, size / 5, size - 2, 0, size / 2, 1 + size / 2}, {2, 3, 1});
  const Tensor ids = (sg::arange(size) >= ends).sum(1);
  const Tensors x = leaves({{2, 2, size, 3}, {2, 2, size, 3}, {2, 2, size, 2}});
  for (int i = 0; sg::AttentionOptions options : some_options(size, size)) {
    INFO(size << " positions, options " << i);
    options.segment_ids = i++ == 1 ? ids[0].to(sg::Device::cpu()) : ids;
    if (size < 10 || i % 3 == 1) check_formula(size < 10 ? 4 : 3, x, options);
  }
}

TEST_CASE("attention's work follows the squares of the segments' lengths, at every order",
          "[cpu]") {
  const auto work = [](std::int64_t segments) {
    const Tensors x = leaves(std::vector<sg::Dims>(3, {1, 1, 64 * segments, 2}));
    const Tensor ids = sg::arange(segments).unsqueeze(1).expand({segments, 64}).flatten();
    return multiplications_of([&] {
      derivatives_to(3, with(sg::scaled_dot_product_attention, {.segment_ids = ids}), x);
    });
  };
  CHECK(work(1) > 0);
  CHECK(work(8) == 8 * work(1));

  // The kernels' products are not counted, but a NaN shows which values they read.
  const Tensor x = seeded({1, 1, 192, 2}, 0), middle = (sg::arange(192) - 95.5).abs() < 32;
  const Tensor y = sg::scaled_dot_product_attention(x, x, sg::where(middle.unsqueeze(1), x, NAN),
                                                    {.segment_ids = middle.to(DType::Int64)});
  CHECK(sg::isfinite(y.slice(2, 64, 128)).all().item<bool>());
}

TEST_CASE("a segment is a run of equal ids, which must fit the positions") {
  const Tensor x = seeded({2, 1, 3, 2}, 0);
  const auto within = [&](const Tensor& keys, const Tensor& ids) {
    return sg::scaled_dot_product_attention(x, keys, keys, {.segment_ids = ids});
  };
  CHECK(distance(within(x, sg::from_vector<int>({4, -1, 4})), x) < 1e-15);
  CHECK_ERROR(within(x, sg::arange(1)), "int64 of [1], and must be int64 of [2, 3]");
  CHECK_ERROR(within(x, sg::zeros(3)), "the segment ids are float64");
  CHECK_ERROR(within(x.slice(2, 1), sg::arange(3)), "as many keys as queries, not 2 and 3");
}

TEST_CASE("tiles may part a batch, a batch's heads, or the heads of a group", "[cpu]") {
  const std::int64_t keys = GENERATE(300, 700, 1100);
  check_formula(3, leaves({{2, 4, 65, 2}, {2, 2, keys, 2}, {2, 2, keys, 2}}),
                {.dropout_p = 0.2, .enable_gqa = true});
}

TEST_CASE("attention with grouped heads and a learned mask equals its formula") {
  const sg::AttentionOptions options{
      .dropout_p = 0.2, .is_causal = true, .enable_gqa = true, .sliding_window = 40};
  const std::vector<sg::Dims> qkv{{1, 4, 66, 2}, {1, 2, 66, 2}, {1, 2, 66, 2}};
  check_formula(2, leaves(qkv), options);
  check_formula(2, leaves({qkv[0], qkv[1], qkv[2], {4, 1, 66}}), options);
  check_formula(4, leaves({{2, 4, 5, 2}, {2, 2, 4, 2}, {2, 2, 4, 2}, {5, 4}}), options);
}

TEST_CASE("attention broadcasts operands of any rank, and takes one tensor for all three") {
  check_formula(3, leaves({{4, 2}, {3, 2}, {3, 5}}), {.is_causal = true});
  check_formula(3, leaves({{3, 4, 2}, {3, 2}, {1, 3, 1}, {3}}), {.dropout_p = 0.3});
  check_formula(3, leaves({{2, 1, 1, 4, 2}, {3, 2, 3, 2}, {2, 3, 1}, {3, 1, 4, 3}}), {});
  const auto self = [](auto attend) {
    return [=](const Tensors& x) { return attend(x[0], x[0], x[0], {.is_causal = true}); };
  };
  check_same_to(4, self(sg::scaled_dot_product_attention), self(attention_formula),
                leaves({{1, 2, 4, 3}}));
}

TEST_CASE("float32 attention over several tiles is close to float64's formula", "[cpu]") {
  const std::vector<sg::Dims> shapes(3, {2, 2, 150, 20});
  for (int i = 0; sg::AttentionOptions options : some_options(150, 150)) {
    INFO("options " << i++);
    options.dropout_p = 0;  // the two types keep a few different weights
    const Tensors got = derivatives_to(2, with(sg::scaled_dot_product_attention, options),
                                       leaves(shapes, DType::Float32));
    const Tensors expected = derivatives_to(2, with(attention_formula, options), leaves(shapes));
    for (std::size_t k = 0; k < got.size(); ++k) {
      CHECK(((got[k] - expected[k]).norm() / expected[k].norm()).item<double>() < 1e-5);
    }
  }
}

TEST_CASE("bfloat16 attention loses no digits to a mask, dropout or a higher order") {
  // Scores near 50, of which bfloat16 would keep only quarters.
  Tensors narrow, wide;
  for (const double mean : {2.5, 2.5, 0.0}) {
    const Tensor x = (seeded({1, 1, 24, 64}, narrow.size()) + mean).to(DType::BFloat16);
    wide.push_back(x.to(DType::Float64).requires_grad_());
    narrow.push_back(x.requires_grad_());
  }
  for (const sg::AttentionOptions& options :
       {sg::AttentionOptions{.attn_mask = sg::full({24, 24}, true)}, {.dropout_p = 0.1}}) {
    const Computation f = with(sg::scaled_dot_product_attention, options);
    const Tensors got = derivatives_to(2, f, narrow);
    const Tensors expected = derivatives_to(2, f, wide);
    for (std::size_t i = 0; i < got.size(); ++i) {
      INFO("result " << i);
      CHECK(((got[i] - expected[i]).norm() / expected[i].norm()).item<double>() <
            (i == 0 ? 0x1p-8 : 0x1p-5));
    }
  }
}

// A product with a hidden block's zeros would spread the NaN.
TEST_CASE("attention does not touch the blocks that are hidden", "[cpu]") {
  const auto clean_rows = [](const sg::AttentionOptions& options, std::int64_t poisoned,
                             int order) {
    const Tensors x = leaves({{1, 1, 256, 2}, {1, 1, 256, 2}, {1, 1, 256, 2}});
    x[2].detach().select(2, poisoned).fill_(NAN);
    Tensor slope = sg::scaled_dot_product_attention(x[0], x[1], x[2], options);
    for (int done = 0; done < order; ++done) {
      slope = sg::grad(slope.square().sum(), {x[0]}, {.create_graph = done + 1 < order})[0];
    }
    return sg::isfinite(slope).all(3).sum().item<int>();
  };
  for (const int order : {0, 1, 2, 3}) {
    INFO("order " << order);
    CHECK(clean_rows({}, 255, order) == 0);
    CHECK(clean_rows({.is_causal = true}, 255, order) == 192);
    CHECK(clean_rows({.is_causal = true, .sliding_window = 10}, 0, order) == 192);
    if (order < 3) CHECK(clean_rows({.attn_mask = sg::arange(256) < 200}, 255, order) == 256);
  }
}

TEST_CASE("attention's memory is linear in the length, at every order", "[cpu][large][long]") {
  const auto check = [](int order, double most, bool padded, sg::AttentionOptions options) {
    const auto mib = [&](std::int64_t length) {
      if (padded) options.attn_mask = (sg::arange(length) < length - 9).expand({length, length});
      return mib_to(order, with(sg::scaled_dot_product_attention, options),
                    leaves(std::vector<sg::Dims>(3, {1, 4, length, 32}), DType::Float32));
    };
    const double peak = mib(2048);
    CHECK(peak <= most);
    CHECK(mib(4096) <= 2.3 * peak);
  };
  check(1, 15, true, {});
  check(1, 15, false, {.dropout_p = 0.1});
  check(2, 40, false, {.is_causal = true});
  check(3, 80, false, {.is_causal = true});
}

TEST_CASE("attention's memory is linear in the length on any device") {
  const auto mib = [](std::int64_t length) {
    const sg::AttentionOptions options{.attn_mask = sg::arange(length) > 3, .dropout_p = 0.1};
    return mib_to(2, with(sg::scaled_dot_product_attention, options),
                  leaves(std::vector<sg::Dims>(3, {1, 1, length, 2}), DType::Float32));
  };
  CHECK(mib(256) <= 2.3 * mib(128));
}

TEST_CASE("grouped heads are not copied for each query head") {
  const Tensors x = leaves({{1, 16, 1, 32}, {1, 2, 64, 32}, {1, 2, 64, 32}});
  const sg::NoGrad unrecorded;
  CHECK(rise_of([&] { sg::scaled_dot_product_attention(x[0], x[1], x[2], {.enable_gqa = true}); }) <
        x[1].numel() * sizeof(double));
}

TEST_CASE("jvp and hvp through attention take linear memory", "[cpu][large]") {
  const Tensor x = seeded({1, 4, 2048, 32}, 1).to(DType::Float32);
  const auto f = [](const Tensor& t) {
    return sg::scaled_dot_product_attention(t, t, t, {.is_causal = true});
  };
  CHECK(rise_of([&] { sg::jvp(f, x, x); }) < 20 * kMiB);
  CHECK(rise_of([&] { sg::hvp([&](const Tensor& t) { return f(t).square().sum(); }, x, x); }) <
        20 * kMiB);
}

TEST_CASE("heads that were split off by a transpose are joined without a copy") {
  const Tensor x = seeded({2, 4, 3, 5}, 1).transpose(1, 2);
  const Tensor y = sg::scaled_dot_product_attention(x, x, x, {.attn_mask = sg::zeros(4)});
  CHECK_NOTHROW(y.transpose(1, 2).view({2, 4, 15}));
}

TEST_CASE("the gradients of a q, k and v that are cut from one tensor lie side by side too") {
  const Tensors x = leaves({{2, 5, 8, 3}});
  const auto cut = [](const Tensor& all) {
    return sg::split_with_sizes(all.transpose(1, 2), {4, 2, 2}, 1);
  };
  const sg::AttentionOptions options{.is_causal = true, .enable_gqa = true};
  const auto of_parts = [&](auto attend) {
    return [=](const Tensors& all) { return with(attend, options)(cut(all[0])); };
  };
  check_same_to(3, of_parts(sg::scaled_dot_product_attention), of_parts(attention_formula), x);

  const Tensors parts = cut(x[0]);
  const Tensor y = with(sg::scaled_dot_product_attention, options)(parts);
  const Tensors first = sg::grad(y.square().sum(), parts, {.create_graph = true});
  const Tensors second = sg::grad(sg::cat(first, 1).square().sum(), parts);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    for (const Tensors& gradients : {first, second}) {
      const auto& array = sg::detail::array_of("test", gradients[i]);
      CHECK(array.storage == sg::detail::array_of("test", gradients[0]).storage);
      CHECK(array.offset == sg::detail::array_of("test", parts[i]).offset);
      CHECK(array.strides == sg::detail::array_of("test", parts[i]).strides);
    }
  }
}

TEST_CASE("attention's tangent equals that of its formula") {
  const Tensors x = leaves({{2, 2, 70, 3}, {2, 2, 9, 3}, {2, 2, 9, 2}});
  const auto tangent = [&](const Computation& f) {
    sg::manual_seed(0);
    const Tensor y = f(x);
    const Tensor g = sg::zeros_like(y).requires_grad_();
    const Tensors slopes = sg::grad(y, x, {.grad_outputs = {g}, .create_graph = true});
    return sg::grad(slopes, {g}, {.grad_outputs = {x[0].cos(), x[1].cos(), x[2].cos()}})[0];
  };
  for (int i = 0; const sg::AttentionOptions& options : some_options(70, 9)) {
    INFO("options " << i++);
    CHECK(distance(tangent(with(sg::scaled_dot_product_attention, options)),
                   tangent(with(attention_formula, options))) < 1e-12);
  }
}

TEST_CASE("a mask of numbers may be filled again before the backward pass", "[cpu]") {
  const Tensors x = leaves({{1, 1, 9, 1}});
  const auto attend = [&](const Tensor& mask) {
    return sg::scaled_dot_product_attention(x[0], x[0], x[0], {.attn_mask = mask}).square().sum();
  };
  std::vector<double> host = seeded({9, 9}, 5).to_vector<double>();
  for (const Tensor& mask : {seeded(9, 5), sg::borrow_buffer(host.data(), {9, 9})}) {
    const Tensor expected = sg::grad(attend(mask), x)[0];
    const Tensor loss = attend(mask);
    mask.zero_();
    CHECK(distance(sg::grad(loss, x)[0], expected) == 0);
  }
  const Tensor large = seeded({9, 9}, 5);
  const Tensor loss = attend(large);
  large.zero_();
  CHECK_ERROR(loss.backward(), "was written after the op ran");
}

TEST_CASE("attention names what is wrong with its options") {
  const Tensor q = sg::zeros({1, 6, 3, 2});
  const auto attend = [&](std::int64_t key_heads, const sg::AttentionOptions& options) {
    const Tensor k = sg::zeros({1, key_heads, 4, 2});
    return sg::scaled_dot_product_attention(q, k, k, options);
  };
  CHECK_ERROR(attend(2, {}), "pass {.enable_gqa = true}");
  CHECK_ERROR(attend(4, {.enable_gqa = true}), "have 4, which does not divide that");
  CHECK_ERROR(attend(6, {.sliding_window = 0}), "a sliding window of 0 shows no key");
  CHECK_ERROR(attend(6, {.dropout_p = NAN}), "the dropout probability nan");
  CHECK_ERROR(attend(6, {.attn_mask = sg::zeros({4, 3})}),
              "does not broadcast to scores of [1, 6, 3, 4]");
  CHECK(distance(attend(6, {.dropout_p = 1, .sliding_window = INT64_MAX}), q) == 0);
}
