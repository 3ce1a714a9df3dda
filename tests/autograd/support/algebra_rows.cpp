// The op table's rows for reductions, products and transforms.

#include <cmath>

#include "tests/autograd/support/op_rows.h"

namespace testing::rows {
namespace {

// The fixture script has this as well.
Tensor waves(const Tensor& x) { return sin(cumsum(x, -1)); }
/// x y², with a derivative by hand.
Tensor by_hand(const Tensor& x, const Tensor& y) {
  const Function function{
      .name = "by_hand",
      .forward =
          [](FunctionContext& context, const Tensors& in) {
            const Tensor product = in[0] * in[1];
            context.save_for_backward({in[1], product});
            return Tensors{product * in[1], product};
          },
      .backward =
          [](const FunctionContext& context, const Tensors& g) {
            const Tensor& b = context.saved(0);
            const Tensor& product = context.saved(1);
            return Tensors{(g[0] * b + g[1]) * b, 2 * g[0] * product + g[1] * product / b};
          },
      .trust_backward = true};
  return function({x.expand(y.shape()), y})[0];
}

void reductions(Table& table) {
  const Shapes some{on(s(2, 3, 2)), on(s(2, 0, 2))};
  OP("x.sum()", one, sum(x));
  OP("x.sum((0, 2))", block, sum(x, {0, 2}));
  OP("x.sum(-2, True)", block, sum(x, -2, true));
  OP("(x > 0).sum(1)", block, sum(x > 0, 1));
  OP("x.mean()", filled, mean(x));
  OP("x.mean((0, -1), True)", some, mean(x, {0, -1}, true));
  OP("x.var()", on(s(2, 3)), var(x));
  OP("x.var(correction=0)", filled, var(x, {}, {.correction = 0}));
  OP("x.var((0, 2), keepdim=True)", some, var(x, {0, 2}, {.keepdim = true}));
  OP("x.amax()", filled, amax(x));
  OP("x.amax((0, 2))", some, amax(x, {0, 2}));
  OP("x.amin()", filled, amin(x));
  OP("x.amin(0, True)", some, amin(x, 0, true));
  OP("x.argmax()", filled, argmax(x));
  OP("x.argmax(0, True)", some, argmax(x, 0, true));
  OP("(x > 1).any()", one, any(x > 1));
  OP("x.relu().any(1)", block, any(relu(x), 1));
  OP("(x > -1).all()", one, all(x > -1));
  OP("x.relu().all(-1, True)", block, all(relu(x), -1, true));
  OP("x.norm()", one, norm(x));
  OP("x.norm(2, (0, 2))", block, norm(x, 2, {0, 2}));
  OP("x.norm(1, 1, True)", block, norm(x, 1, 1, true));
  OP("x.norm(0.5, 0)", filled[0], norm(x, 0.5, 0));
  OP("x.norm(3)", one, norm(x, 3));
  OP("x.norm(4, -1)", matrix, norm(x, 4, -1));
  OP("x.relu().norm(0)", one, norm(relu(x), 0));
  OP("x.norm(torch.inf, -1)", matrix, norm(x, INFINITY, -1));
  OP("x.logsumexp(0)", filled, logsumexp(x, 0));
  OP("x.logsumexp((0, 2), True)", some, logsumexp(x, {0, 2}, true));
  OP("x.softmax(-1)", one, softmax(x, -1));
  OP("x.softmax(1)", block, softmax(x, 1));
  OP("x.log_softmax(-1)", one, log_softmax(x, -1));
  OP("x.log_softmax(0)", block, log_softmax(x, 0));
  OP("x.cumsum(-1)", one, cumsum(x, -1));
  OP("x.cumsum(1)", block, cumsum(x, 1));
  OP("(x > 0).cumsum(0)", one, cumsum(x > 0, 0));
  OP("x.argmin()", filled, argmin(x));
  OP("x.sign().argmin(0, True)", some, argmin(sign(x), 0, true));
  OP("x.std()", on(s(2, 3)), shardgrad::std(x));
  OP("x.std((0, 2), correction=0, keepdim=True)", some,
     shardgrad::std(x, {0, 2}, {.correction = 0, .keepdim = true}));
  OP("x.prod()", one, prod(x));
  OP("x.prod(1, True)", block, prod(x, 1, true));
  OP("(x > -1).prod(0)", matrix, prod(x > -1, 0));
  OP("x.cumprod(-1)", (Shapes{on(s(7)), on(s()), on(s(2, 0))}), cumprod(x, -1));
  OP("x.cumprod(1)", block[0], cumprod(x, 1));
  OP("x.logcumsumexp(-1)", (Shapes{on(s(7)), on(s()), on(s(2, 0))}), logcumsumexp(x, -1));
  OP("x.logcumsumexp(1)", block[0], logcumsumexp(x, 1));
  OP("x.median()", filled, median(x));
  OP("x.median(0).values", filled, median(x, 0).values);
  OP("x.median(1, True).indices", matrix, median(x, 1, true).indices);
}

void products(Table& table) {
  OP("x @ y",
     (Shapes{on(s(2, 3), s(3, 2)), on(s(3), s(3)), on(s(2, 3), s(3)), on(s(3), s(3, 2)),
             on(s(2, 2, 3), s(3, 1)), on(s(3), s(2, 3, 2)), on(s(2, 1, 1, 2), s(3, 2, 2)),
             on(s(2, 0), s(0, 3)), on(s(0, 2), s(2, 3)), on(s(0, 2, 3), s(1, 3, 2)),
             on(s(2, 2, 0), s(2, 0, 2))}),
     matmul(x, y));
  OP("x @ x.t()", matrix, matmul(x, x.t()));
  OP("F.linear(x, y, z)",
     (Shapes{on(s(2, 2, 3), s(2, 3), s(2)), on(s(3), s(2, 3), s(2)), on(s(0, 3), s(2, 3), s(2)),
             on(s(2, 0), s(2, 0), s(2))}),
     linear(x, y, z));
  OP("torch.addmm(z, x, y)", (Shapes{on(s(2, 3), s(3, 2), s(2)), on(s(0, 3), s(3, 2), s(2))}),
     addmm(z, x, y));
  OP("x.outer(y)", (Shapes{on(s(2), s(3)), on(s(0), s(2))}), outer(x, y));
  OP("torch.linalg.cross(x, y)", (Shapes{on(s(2, 3), s(1, 3)), on(s(0, 3), s(0, 3))}), cross(x, y));
  OP("torch.linalg.cross(x, y, dim=0)", on(s(3, 2), s(3, 2)), cross(x, y, 0));
  OP("torch.cdist(x, y)", (Shapes{on(s(2, 2, 2), s(3, 2)), on(s(0, 2), s(3, 2))}), cdist(x, y));
  OP("torch.cdist(x, y, 1)", on(s(2, 3), s(2, 3)), cdist(x, y, 1));
  OP("torch.cdist(x, x, 3)", matrix[0], cdist(x, x, 3));
  OP("F.normalize(x)", block, normalize(x));
  OP("F.normalize(x, 1, 0, 1.5)", matrix[0], normalize(x, {.p = 1, .dim = 0, .eps = 1.5}));
  OP("F.cosine_similarity(x, y)", (Shapes{on(s(2, 3), s(3)), on(s(0, 3), s(0, 3))}),
     cosine_similarity(x, y));
}

void einsums(Table& table) {
  OP("torch.einsum('bij,bjk->bik', x, y)",
     (Shapes{on(s(2, 2, 3), s(2, 3, 1)), on(s(1, 2, 2), s(2, 2, 2)), on(s(2, 2, 0), s(2, 0, 2))}),
     einsum("bij,bjk->bik", {x, y}));
  OP("torch.einsum('bn,anm,bm->ba', x, y, z)", on(s(2, 2), s(2, 2, 3), s(2, 3)),
     einsum("bn,anm,bm->ba", {x, y, z}));
  OP("torch.einsum('...i, ...i -> ...', x, y)", on(s(2, 1, 2), s(3, 2)),
     einsum("...i, ...i -> ...", {x, y}));
  OP("torch.einsum('b,Ac', x, y)", on(s(2), s(3, 2)), einsum("b,Ac", {x, y}));
  OP("torch.einsum('iji,->ji', x, y)", on(s(2, 3, 2), s()), einsum("iji,->ji", {x, y}));
  OP("torch.einsum('i...i', x)", (Shapes{on(s(2, 3, 2)), on(s(0, 0))}), einsum("i...i", {x}));
}

void transforms(Table& table) {
  OP("x * positive(y) ** 2", alike, by_hand(x, positive(y)));
  OP("(x * y).tanh()", two,
     checkpoint([](const Tensors& in) { return Tensors{tanh(in[0] * in[1])}; }, {x, y})[0]);
  OP("(x * y).sum() * x.square().sum().sqrt()", alike[0],
     to(dot({{"a", x}}, {{"a", y}}) * norm(Parameters{{"a", x}}), x.dtype()));
  table.cases.back().meets = true;
  OP("functional.vjp(waves, x, y, True)[1]", alike, vjp(waves, x, y, {true, false}).second);
  OP("functional.jvp(waves, x, y, True)[1]", alike, jvp(waves, x, y, {true}).second);
  OP("functional.hvp(lambda t: waves(t).sum(), x, y, True)[1]", alike,
     hvp([](const Tensor& t) { return waves(t).sum(); }, x, y, {true, false}).second);
  OP("functional.jacobian(waves, x, True)", (Shapes{on(s(2, 2)), on(s())}),
     jacobian(waves, x, {true}));
}

}  // namespace

void add_algebra_rows(Table& table) {
  reductions(table);
  products(table);
  einsums(table);
  transforms(table);
}

}  // namespace testing::rows
