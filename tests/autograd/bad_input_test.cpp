// Each mistake throws an Error that names the op and the values.

#include <cmath>

#include "tests/support/testing.h"

namespace {

using sg::DType;
using sg::Tensor;
using sg::zeros;

constexpr std::int64_t kHuge = std::int64_t{1} << 40;

Tensor ints(const std::vector<std::int64_t>& values) { return sg::from_vector(values); }

/// Reads the result, since a GPU reports a bad index only when it is waited for.
std::vector<double> read(const Tensor& x) { return x.to_vector<double>(); }

// Assigning to a temporary handle would write nothing, silently.
static_assert(!std::is_assignable_v<Tensor, Tensor>);
static_assert(!std::is_assignable_v<sg::Parameters, sg::Parameters>);

}  // namespace

TEST_CASE("bad shapes") {
  const Tensor x = zeros({2, 3});
  const Tensor image = zeros({1, 2, 4, 4});
  CHECK_ERROR(x + zeros(2), "add: [2, 3] and [2] do not broadcast");
  CHECK_ERROR(sg::where(zeros(2) > 0, x, 0), "where: [2] and [2, 3]");
  CHECK_ERROR(sg::matmul(x, x), "matmul: [2, 3] and [2, 3] do not align; transpose");
  CHECK_ERROR(sg::matmul(zeros({2, 2, 3}), zeros({3, 3, 2})), "matmul: [2] and [3]");
  CHECK_ERROR(sg::linear(x, zeros({3, 2})),
              "linear: an input of [2, 3] does not fit a weight of [3, 2]");
  CHECK_ERROR(sg::linear(x, x, zeros(3)), "linear: a bias of [3]");
  CHECK_ERROR(x.reshape({4, -1}), "reshape: the 6 elements of [2, 3] do not fill [4, -1]");
  CHECK_ERROR(x.reshape({-1, -1}), "reshape: the shape");
  CHECK_ERROR(sg::Dims().erase(0), "erase: there is no position 0 in []");
  CHECK_ERROR(sg::Dims(2).insert(2, 1), "insert: there is no position 2 in [2]");
  CHECK_ERROR(x.t().view(6), "view: [3, 2] with strides [1, 3] cannot be seen as [6]");
  CHECK_ERROR((sg::Parameters{{"x", x}}[1]), "Parameters: there is no position 1 among 1");
  CHECK_ERROR(x.expand({4, 3}), "expand: [2, 3] does not expand to [4, 3]");
  CHECK_ERROR(sg::cat({x, zeros({2, 2})}), "cat: [2, 3] and [2, 2]");
  CHECK_ERROR(sg::cat({x, zeros(2)}, 1), "cat: [2, 3] and [2]");
  CHECK_ERROR(sg::stack({x, x.t()}), "stack: the shapes [2, 3] and [3, 2]");
  CHECK_ERROR(sg::split_with_sizes(x, {1, 3}, 1), "split: a part of size 3");
  CHECK_ERROR(sg::chunk(x, 0), "chunk: cannot make 0 chunks of [2, 3]");
  CHECK_ERROR(sg::chunk(zeros({}), 2), "chunk: cannot make 2 chunks of []");
  CHECK_ERROR(sg::pad(x, {1, 1, 1}),
              "pad: 3 widths are not pairs for the last dimensions of [2, 3]");
  CHECK_ERROR(sg::pad(x, {-2, -2}), "pad: widths of -2 and -2");
  CHECK_ERROR(sg::tril(zeros(3)), "tril: [3] has no matrices");
  CHECK_ERROR(sg::topk(x, 4), "topk: cannot choose 4 elements along dimension -1 of [2, 3]");
  CHECK_ERROR(zeros({0, 3}).amax(0), "amax: [0, 3] has no elements");
  CHECK_ERROR(x.item<double>(), "item: the tensor has shape [2, 3]");
  CHECK_ERROR(sg::from_vector<float>({1, 2}, {3}),
              "from_vector: 2 values do not fill the shape [3]");
  CHECK_ERROR(sg::index_add(x, 0, ints({0}), x), "index_add: the source has shape [2, 3]");
  CHECK_ERROR(sg::gather(x, 1, ints({0})), "gather: indices of [1] and a tensor of [2, 3]");
  CHECK_ERROR(sg::layer_norm(x, 2), "layer_norm: the input's shape [2, 3] does not end in [2]");
  CHECK_ERROR(sg::rms_norm(x, {1, 2, 3}),
              "rms_norm: the input's shape [2, 3] does not end in [1, 2, 3]");
  CHECK_ERROR(sg::rms_norm(x, 3, zeros(1)), "rms_norm: the weight must be float64 of shape [3]");
  CHECK_ERROR(sg::group_norm(x, 2), "group_norm: [2, 3] is not");
  CHECK_ERROR(sg::scaled_dot_product_attention(x, x.t(), x), "a query of [2, 3], a key of [3, 2]");
  CHECK_ERROR(sg::conv2d(x, image), "conv2d: [2, 3] is neither");
  CHECK_ERROR(sg::conv2d(image, zeros({1, 3, 2, 2})),
              "conv2d: an input of [1, 2, 4, 4] in 1 groups");
  CHECK_ERROR(sg::conv2d(image, zeros({1, 2, 5, 1})),
              "conv2d: a kernel that spans [5, 1] overhangs");
  CHECK_ERROR(sg::conv2d(image, image, zeros(2)), "conv2d: a bias of [2] does not fit 1 output");
  CHECK_ERROR(sg::conv_transpose2d(image, image), "conv_transpose2d: an input of [1, 2, 4, 4]");
  CHECK_ERROR(sg::conv_transpose2d(image, zeros({2, 1, 1, 1}), {}, {.padding = 2}),
              "a padding of 2 crops all");
  CHECK_ERROR(sg::mse_loss(zeros({3, 1}), zeros(3)),
              "mse_loss: the input has shape [3, 1] and the target [3]");
  CHECK_ERROR(sg::cross_entropy(x, ints({0, 1, 2})), "cross_entropy: logits of [2, 3]");
}

TEST_CASE("bad dimensions") {
  const Tensor x = zeros({2, 3});
  const std::int64_t dim = GENERATE(as<std::int64_t>(), 3, -4, INT64_MAX, INT64_MIN);
  const std::string rest = ": dimension " + std::to_string(dim) + " is out of range for [2, 3]";
  CHECK_ERROR(x.size(dim), "size" + rest);
  CHECK_ERROR(x.sum(dim), "sum" + rest);
  CHECK_ERROR(x.mean(dim), "mean" + rest);
  CHECK_ERROR(x.amin(dim), "amin" + rest);
  CHECK_ERROR(x.argmax(dim), "argmax" + rest);
  CHECK_ERROR(x.norm(2, dim), "norm" + rest);
  CHECK_ERROR(sg::var(x, dim), "var" + rest);
  CHECK_ERROR(sg::any(x, dim), "any" + rest);
  CHECK_ERROR(sg::all(x, dim), "all" + rest);
  CHECK_ERROR(sg::logsumexp(x, dim), "logsumexp" + rest);
  CHECK_ERROR(sg::cumsum(x, dim), "cumsum" + rest);
  CHECK_ERROR(sg::softmax(x, dim), "softmax" + rest);
  CHECK_ERROR(sg::argsort(x, dim), "argsort" + rest);
  CHECK_ERROR(sg::topk(x, 1, dim), "topk" + rest);
  CHECK_ERROR(x.flatten(dim), "flatten" + rest);
  CHECK_ERROR(x.permute({0, dim}), "permute" + rest);
  CHECK_ERROR(x.transpose(0, dim), "transpose" + rest);
  CHECK_ERROR(x.squeeze(dim), "squeeze" + rest);
  CHECK_ERROR(x.unsqueeze(dim), "unsqueeze" + rest);
  CHECK_ERROR(x.slice(dim, 0), "slice" + rest);
  CHECK_ERROR(x.select(dim, 0), "select" + rest);
  CHECK_ERROR(sg::cat({x}, dim), "cat" + rest);
  CHECK_ERROR(sg::stack({x}, dim), "stack" + rest);
  CHECK_ERROR(sg::split(x, 1, dim), "split" + rest);
  CHECK_ERROR(sg::index_select(x, dim, ints({0})), "index_select" + rest);
  CHECK_ERROR(sg::gather(x, dim, ints({0})), "gather" + rest);
  CHECK_ERROR(x.sum({1, -1}), "sum: [1, -1] names dimension 1 of [2, 3] twice");
  CHECK_ERROR(x.permute({0, 0}), "permute: [0, 0] does not name each dimension");
}

TEST_CASE("bad types") {
  const Tensor x = zeros({2, 2});
  const Tensor whole = x.to(DType::Int64);
  CHECK_ERROR(whole.mean(), "mean: needs a floating tensor, not int64");
  CHECK_ERROR(sg::var(whole), "var: needs a floating tensor, not int64");
  CHECK_ERROR(sg::softmax(whole, 0), "softmax: needs a floating tensor, not int64");
  CHECK_ERROR(whole.requires_grad_(), "requires_grad_: needs a floating tensor, not int64");
  CHECK_ERROR(x.matmul(x.to(DType::Float32)), "matmul: its operands are float64 and float32");
  CHECK_ERROR(sg::conv2d(zeros({1, 1, 1}), zeros({1, 1, 1, 1}).to(DType::Float32)),
              "conv2d: its operands are float64");
  CHECK_ERROR(sg::where(x, x, x), "where: the condition is float64");
  CHECK_ERROR(-(x > 0), "neg: bools have no sign");
  CHECK_ERROR(sg::pow(whole, -1), "pow: integers have no power -1");
  CHECK_ERROR(sg::gather(x, 0, x), "gather: indices are int64, not float64");
  CHECK_ERROR(sg::one_hot(x), "one_hot: indices are int64, not float64");
  CHECK_ERROR(sg::scatter_add(x, 0, whole, whole), "scatter_add: int64 cannot go into float64");
  CHECK_ERROR(sg::l1_loss(x, whole), "l1_loss: needs a floating tensor, not int64");
  CHECK_ERROR(sg::randn(2, {.dtype = DType::Bool}), "randn: bool is not a floating type");
}

TEST_CASE("bad indices") {
  const Tensor x = zeros({3, 3});
  const std::int64_t bad = GENERATE(as<std::int64_t>(), 3, -4, kHuge, INT64_MAX, INT64_MIN);
  const Tensor index = ints({0, bad, 1});
  const std::string rest = ": index " + std::to_string(bad) + " is out of range";
  CHECK_ERROR(x[bad], "select" + rest);
  CHECK_ERROR(read(sg::index_select(x, 1, index)), "index_select" + rest);
  CHECK_ERROR(read(sg::index_add(x, 0, index, x)), "index_add" + rest);
  CHECK_ERROR(read(sg::gather(x, 0, index.unsqueeze(0))), "gather" + rest);
  CHECK_ERROR(read(sg::scatter_add(x, 1, index.unsqueeze(0), x)), "scatter_add" + rest);
  CHECK_ERROR(read(sg::embedding(index, x)), "embedding" + rest);
  CHECK_ERROR(read(sg::one_hot(index, 3)), "one_hot" + rest);
  CHECK_ERROR(read(sg::cross_entropy(x, index)), std::to_string(bad));
  CHECK_ERROR(read(sg::index_select(zeros({0, 2}), 0, index)), "index_select: ");
  CHECK_ERROR(read(sg::cross_entropy(zeros({3, 0}), index)), "cross_entropy: ");
}

TEST_CASE("sizes that overflow") {
  const Tensor image = zeros({1, 1, 2, 2});
  const Tensor wide = zeros(1).expand(kHuge);
  const std::string rest = "has too many elements";
  CHECK_ERROR(zeros({kHuge, kHuge}), "zeros: the shape [1099511627776, 1099511627776] " + rest);
  CHECK_ERROR(zeros({0, kHuge, kHuge}), rest);
  CHECK_ERROR(zeros({2, -1}), "zeros: the shape [2, -1] has a negative size");
  CHECK_ERROR(zeros(kHuge << 15), "bytes");
  CHECK_ERROR(sg::randn(INT64_MAX), rest);
  CHECK_ERROR(sg::randperm(-1), "randperm: the shape [-1]");
  CHECK_ERROR(sg::eye(kHuge), "eye: the shape");
  CHECK_ERROR(sg::linspace(0, 1, -1), "linspace: the shape [-1]");
  CHECK_ERROR(sg::arange(0, 1, 1e-300), "arange: steps of 1e-300");
  CHECK_ERROR(wide.expand({kHuge, kHuge}), rest);
  CHECK_ERROR(wide + wide.unsqueeze(1), rest);
  CHECK_ERROR(wide.unsqueeze(1).matmul(wide.unsqueeze(0)), rest);
  CHECK_ERROR(image.reshape({kHuge, kHuge, -1}), rest);
  CHECK_ERROR(sg::pad(image, {INT64_MAX, INT64_MAX}), "pad: widths of");
  CHECK_ERROR(sg::pad(image, {INT64_MIN, 0}), "pad: widths of");
  CHECK_ERROR(sg::pad(image, {kHuge, 0, kHuge, 0}), rest);
  CHECK_ERROR(sg::one_hot(ints({INT64_MAX})), "one_hot: ");
  CHECK_ERROR(sg::one_hot(ints({1}), INT64_MAX), rest);
  CHECK_ERROR(sg::upsample_nearest2d(image, 1 << 30), rest);
  CHECK_ERROR(sg::conv2d(image, image, {}, {.padding = INT64_MAX}), "conv2d: the padding is");
  CHECK_ERROR(sg::conv2d(image, image, {}, {.padding = 1 << 30}), rest);
  CHECK_ERROR(sg::conv_transpose2d(image, image, {}, {.stride = 1 << 30}), rest);
  CHECK_ERROR(sg::avg_pool2d(image, 1 << 30, {.stride = 1, .padding = 1 << 30}), rest);
  CHECK_ERROR(zeros({1, 1, 1, 1, 1, 1, 1, 1}).unsqueeze(0), "unsqueeze: ");
  CHECK(image.slice(-1, INT64_MIN, INT64_MAX, INT64_MAX).shape() == sg::Dims{1, 1, 2, 1});
  CHECK(sg::tril(image + 1, INT64_MIN).sum().item<int>() == 0);
}

TEST_CASE("bad arguments") {
  const Tensor image = zeros({1, 1, 2, 2});
  CHECK_ERROR(image.slice(0, 0, 1, 0), "slice: the step is 0");
  CHECK_ERROR(image.norm(-1), "norm: p is -1");
  CHECK_ERROR(sg::clamp(image, std::nullopt), "clamp: give a minimum");
  CHECK_ERROR(sg::dropout(image, 1.5), "dropout: the probability 1.5");
  CHECK_ERROR(sg::huber_loss(image, image, {.delta = 0}), "huber_loss: delta is 0");
  CHECK_ERROR(sg::conv2d(image, image, {}, {.stride = 0}), "conv2d: the stride is [0]");
  CHECK_ERROR(sg::conv2d(image, image, {}, {.groups = 0}), "in 0 groups");
  CHECK_ERROR(sg::conv_transpose2d(image, image, {}, {.output_padding = 1}),
              "an output padding of 1");
  CHECK_ERROR(sg::max_pool2d(image, 2, {.padding = 2}), "max_pool2d: a padding of [2] is more");
  CHECK_ERROR(sg::avg_pool2d(image, {1, 1, 1}), "avg_pool2d: the kernel size is [1, 1, 1]");
  CHECK_ERROR(sg::randint(2, 2, 1), "randint: no integer lies in [2, 2)");
  CHECK_ERROR(sg::bernoulli(image + 2), "bernoulli: the probability 2");
  CHECK_ERROR(sg::bernoulli(image + NAN), "bernoulli: the probability nan");
  CHECK_ERROR(sg::multinomial(image - 1, 1), "multinomial: a weight is -1");
  CHECK_ERROR(sg::multinomial(image + INFINITY, 1), "multinomial: a weight is inf");
  CHECK_ERROR(sg::multinomial(image, 1), "multinomial: a row has 0 positive weights");
  CHECK_ERROR(sg::multinomial(image + 1, 3),
              "multinomial: a row has 2 positive weights, too few to draw 3");
  CHECK_ERROR(sg::var(Tensor()), "var: the tensor is undefined");
  CHECK_ERROR(image * Tensor(), "mul: the tensor is undefined");
}

TEST_CASE("misused graphs") {
  const Tensor x = sg::ones(3).requires_grad_();
  const Tensor y = sg::exp(x).sum();
  y.backward();
  CHECK_ERROR(y.backward(), "exp: an earlier backward pass released this graph");
  CHECK(testing::distance(x.grad(), sg::exp(x)) == 0);
  // With retain_graph this would run, and the penalty would be a constant.
  const Tensor loss = sg::exp(x).sum();
  const Tensor penalty = sg::grad(loss, {x})[0].norm();
  CHECK_ERROR((loss + penalty).backward(), "in this loss, give it {.create_graph = true}");

  const Tensor factor = sg::ones(3);
  const Tensor product = (x * factor).sum();
  factor.add_(1);
  CHECK_ERROR(product.backward(),
              "mul: its derivative needs a tensor of shape [3], which was written");
  CHECK_ERROR(x.mul_(2), "mul_: an in-place write to a tensor of shape [3] cannot be recorded");
  CHECK_ERROR(x.mul_(2), "to change a parameter hold an sg::NoGrad");
  CHECK_ERROR((2 * x).backward(), "backward: the output has shape [3]");
  CHECK_ERROR(factor.sum().backward(), "backward: the output has no graph");
  CHECK_ERROR(sg::grad(2 * x, {x}, {.grad_outputs = {zeros(2)}}), "grad: a gradient of shape [2]");
  CHECK_ERROR(sg::grad(x.sum(), {factor}),
              "grad: input 0, a tensor of shape [3], requires no gradient");
  CHECK_ERROR(sg::grad(x.sum(), {x, zeros(2).requires_grad_()}),
              "grad: no output depends on input 1");
  CHECK_ERROR(sg::vjp(sg::sin, x, zeros(2)), "vjp: v has shape [2], not that of the output, [3]");
  CHECK_ERROR(sg::jvp(sg::sin, x, zeros(2)), "jvp: v has shape [2], not that of the input, [3]");
  CHECK_ERROR(sg::hvp(sg::sin, x, x), "hvp: the output has shape [3]");
  CHECK_ERROR(sg::hvp(x.sum(), {{"x", x}}, {{"y", x}}),
              "hvp: one side has 'x' where the other has 'y'");
}
