// The op table's rows for ops that move, pick or repeat elements.

#include "tests/autograd/support/op_rows.h"

namespace testing::rows {
namespace {

Tensor product_of_ends(const Tensors& parts) { return parts.front() * parts.back().sum(); }

/// For each row of x the node 2 or 0, expanded to its shape. The fixture script has this as well.
Tensor edges(const Tensor& x) {
  return (2 * (remainder(arange(x.size(0)), 4) != 1)).unsqueeze(1).expand(x.shape());
}

void views(Table& table) {
  OP("x.reshape(-1, 1)", one, reshape(x, {-1, 1}));
  OP("x.flatten(1)", block, flatten(x, 1));
  OP("x.permute(2, 0, 1)", block, permute(x, {2, 0, 1}));
  OP("x.transpose(0, -1)", one, transpose(x, 0, -1));
  OP("x.t().contiguous()", one, contiguous(x.t()));
  OP("x.clone()", one, clone(x));
  OP("x.expand(2, -1, 3)", (Shapes{on(s(2, 1)), on(s(0, 3))}), expand(x, {2, -1, 3}));
  OP("x.expand(2, 0)", on(s()), expand(x, {2, 0}));
  OP("x.squeeze()", (Shapes{on(s(1, 3, 1)), on(s()), on(s(0, 1))}), squeeze(x));
  OP("x.unsqueeze(-1)", one, unsqueeze(x, -1));
  OP("x[:, -3::2]", block, slice(x, 1, -3, 99, 2));
  OP("x[2:1]", matrix, slice(x, 0, 2, 1));
  OP("x[..., -1]", block, select(x, -1, -1));
  OP("torch.cat([x, y, x], 1)",
     (Shapes{on(s(2, 1), s(2, 3)), on(s(2, 0), s(2, 2)), on(s(0, 1), s(0, 2))}), cat({x, y, x}, 1));
  OP("torch.stack([x, y], -1)", alike, stack({x, y}, -1));
  OP("x.split(2, 1)[0] * x.split(2, 1)[-1].sum()", block, product_of_ends(split(x, 2, 1)));
  OP("x.chunk(2, 1)[0] * x.chunk(2, 1)[1].sum()", block, product_of_ends(chunk(x, 2, 1)));
  OP("x.split([1, 0, 2], 1)[2]", matrix, split_with_sizes(x, {1, 0, 2}, 1)[2]);
  OP("F.pad(x, (1, 2, 0, 1), value=0.5)", matrix, pad(x, {1, 2, 0, 1}, 0.5));
  OP("F.pad(x, (-1, 2, 1, -1))", on(s(2, 3, 2)), pad(x, {-1, 2, 1, -1}));
  OP("x.tril()", block, tril(x));
  OP("x.tril(-1)", matrix, tril(x, -1));
  OP("x.triu(1)", matrix, triu(x, 1));
  OP("(x > -1).tril()", matrix, tril(x > -1));
  OP("x * torch.eye(3)", on(s(3)), x * eye(3, {.dtype = x.dtype()}));
  OP("x * torch.linspace(-1, 0.5, 4)", on(s()), x * linspace(-1, 0.5, 4, {.dtype = x.dtype()}));
  OP("x * torch.arange(1, -1, -0.75)", on(s()), x * arange(1, -1, -0.75, {.dtype = x.dtype()}));
  OP("x.unflatten(1, (-1, 2))", (Shapes{on(s(2, 4, 1)), on(s(0, 2))}), unflatten(x, 1, {-1, 2}));
  OP("x.movedim((0, -1), (1, 0))", block, movedim(x, {0, -1}, {1, 0}));
  OP("torch.cat([y, x, y], -2)", on(s(2, 3), s(0)), cat({y, x, y}, -2));
}

void rearrangements(Table& table) {
  OP("x.flip(0, -1)", block, flip(x, {0, -1}));
  OP("x.roll((4, -1), (1, 0))", block, roll(x, {4, -1}, {1, 0}));
  OP("x.roll(2)", one, roll(x, 2));
  OP("x.repeat(2, 1, 2)", one, repeat(x, {2, 1, 2}));
  OP("x.repeat_interleave(2, 1)", matrix, repeat_interleave(x, 2, 1));
  OP("x.repeat_interleave(3)", one, repeat_interleave(x, 3));
  OP("x.repeat_interleave(ints([2, 0, 1]), -1)", matrix, repeat_interleave(x, ints({2, 0, 1}), -1));
  OP("torch.stack(x.unbind(1))", matrix, stack(unbind(x, 1)));
  const Shapes vectors{on(s(2), s(3)), on(s(), s(0))};
  OP("torch.stack(torch.meshgrid(x, y, indexing='ij'))", vectors, stack(meshgrid({x, y})));
  OP("torch.stack(torch.meshgrid(x, y, indexing='xy'))", vectors[0],
     stack(meshgrid({x, y}, Indexing::XY)));
  OP("x.diagonal(-1, 2, 1)", block, diagonal(x, -1, 2, 1));
  OP("x.diagonal(5)", matrix[0], diagonal(x, 5));
  OP("x.diag(1)", (Shapes{on(s(2, 3)), on(s(2)), on(s(0))}), diag(x, 1));
  OP("x.trace()", matrix, trace(x));
  const Shapes planes{on(s(1, 2, 3)), on(s(0, 1, 2, 3))};
  OP("F.pad(x, (2, 1, 0, 1), 'reflect')", planes, reflection_pad(x, {2, 1, 0, 1}));
  OP("F.pad(x, (-1, 2), 'reflect')", matrix[0], reflection_pad(x, {-1, 2}));
  OP("F.pad(x, (4, 1, 1, -1), 'replicate')", planes, replication_pad(x, {4, 1, 1, -1}));
  OP("F.pad(x, (3, 1, 0, 1), 'circular')", planes, circular_pad(x, {3, 1, 0, 1}));
  OP("F.pad(x, (-1, 2), 'circular')", matrix[0], circular_pad(x, {-1, 2}));
  OP("x.diag_embed(-1, 2, 0)", matrix, diag_embed(x, -1, 2, 0));
  OP("x.diag_embed()", matrix[0], diag_embed(x));
  OP("x.unfold(0, 3, 2)", (Shapes{on(s(6, 2)), on(s(3, 0))}), unfold(x, 0, 3, 2));
  OP("x.unfold(-1, 1, 1)", filled, unfold(x, -1, 1, 1));
}

void indexing(Table& table) {
  OP("x.index_select(1, ints([2, 0, 2]))", matrix, index_select(x, 1, ints({2, 0, 2})));
  OP("x.index_select(0, ints([]))", matrix, index_select(x, 0, ints({})));
  OP("x.index_select(0, ints([0]))", filled, index_select(x, 0, ints({0})));
  OP("x.index_add(0, ints([1, 0, 1]), y)", (Shapes{on(s(3, 2), s(3, 2)), on(s(2, 0), s(3, 0))}),
     index_add(x, 0, ints({1, 0, 1}), y));
  OP("x.index_add(0, ints([]), y)", on(s(2, 2), s(0, 2)), index_add(x, 0, ints({}), y));
  const Shapes picks{on(s(2, 3), s(2, 4)), on(s(3, 2), s(2, 3)), on(s(), s()),
                     on(s(0, 2), s(0, 3))};
  OP("x.gather(-1, (y > 0).long() * (x.dim() > 0))", picks,
     gather(x, -1, to(y > 0, DType::Int64) * (x.dim() > 0)));
  OP("x.scatter_add(-1, (y > 0).long() * (x.dim() > 0), y)", picks,
     scatter_add(x, -1, to(y > 0, DType::Int64) * (x.dim() > 0), y));
  OP("F.embedding((y > 0).long(), x)",
     (Shapes{on(s(3, 2), s(2, 2)), on(s(3, 2), s()), on(s(3, 2), s(0))}),
     embedding(to(y > 0, DType::Int64), x));
  OP("x.relu().nonzero()", one, nonzero(relu(x)));
  OP("(x > -1).nonzero()", block, nonzero(x > -1));
  OP("x.sign().argsort(dim=0, stable=True)", one, argsort(sign(x), 0));
  OP("x.topk(2).values", block, topk(x, 2).values);
  OP("x.topk(1, 0).values", filled, topk(x, 1, 0).values);
  OP("x.topk(2, 1, False).indices", matrix, topk(x, 2, 1, false).indices);
  OP("F.one_hot((x > 0).long() * 2, 4)", one, one_hot(to(x > 0, DType::Int64) * 2, 4));
  OP("F.one_hot((x > 0).long())", filled, one_hot(to(x > 0, DType::Int64)));
  OP("x.sort(1, True).values", block, sort(x, 1, true).values);
  OP("x.sort().indices", one, sort(x).indices);
  OP("x.max(0).values", filled, max(x, 0).values);
  OP("x.sign().max(1, True).indices", matrix, max(sign(x), 1, true).indices);
  OP("x.min(-1, True).values", filled, min(x, -1, true).values);
  OP("x.sign().min(1).indices", matrix, min(sign(x), 1).indices);
  OP("x.take_along_dim((y > 0).long(), 1)",
     (Shapes{on(s(2, 2, 3), s(2, 3, 1)), on(s(1, 2), s(3, 2)), on(s(0, 2), s(1, 2))}),
     take_along_dim(x, to(y > 0, DType::Int64), 1));
  OP("x.take_along_dim(ints([4, 0, 4]))", matrix[0], take_along_dim(x, ints({4, 0, 4})));
}

void scattering(Table& table) {
  const Shapes picks{on(s(2, 3), s(2, 5)), on(s(3, 2), s(2, 3)), on(s(0, 2), s(0, 3))};
  const Shapes graph{on(s(3, 2), s(5, 2))};
  OP("x.scatter_reduce(1, (y > 0).long(), y, 'sum')", picks,
     scatter_reduce(x, 1, to(y > 0, DType::Int64), y, ScatterReduction::Sum));
  OP("x.scatter_reduce(0, edges(y), y, 'sum', include_self=False)", graph,
     scatter_reduce(x, 0, edges(y), y, ScatterReduction::Sum, false));
  OP("x.scatter_reduce(1, (y > 0).long(), y, 'prod')", picks,
     scatter_reduce(x, 1, to(y > 0, DType::Int64), y, ScatterReduction::Prod));
  OP("x.scatter_reduce(0, edges(y), y, 'prod', include_self=False)", graph,
     scatter_reduce(x, 0, edges(y), y, ScatterReduction::Prod, false));
  OP("x.scatter_reduce(1, (y > 0).long(), y, 'mean')", picks,
     scatter_reduce(x, 1, to(y > 0, DType::Int64), y, ScatterReduction::Mean));
  OP("x.scatter_reduce(0, edges(y), y, 'mean', include_self=False)", graph,
     scatter_reduce(x, 0, edges(y), y, ScatterReduction::Mean, false));
  OP("x.scatter_reduce(1, (y > 0).long(), y, 'amax')", picks,
     scatter_reduce(x, 1, to(y > 0, DType::Int64), y, ScatterReduction::Max));
  OP("x.scatter_reduce(0, edges(y), y, 'amax', include_self=False)", graph,
     scatter_reduce(x, 0, edges(y), y, ScatterReduction::Max, false));
  OP("x.scatter_reduce(1, (y > 0).long(), y, 'amin')", picks,
     scatter_reduce(x, 1, to(y > 0, DType::Int64), y, ScatterReduction::Min));
  OP("x.scatter_reduce(0, edges(y), y, 'amin', include_self=False)", graph,
     scatter_reduce(x, 0, edges(y), y, ScatterReduction::Min, false));
  OP("x.scatter_reduce(0, (y > 9).long(), y, 'amax')", on(s(), s()),
     scatter_reduce(x, 0, to(y > 9, DType::Int64), y, ScatterReduction::Max));
  OP("x.scatter_add(0, edges(y), y)", graph, scatter_add(x, 0, edges(y), y));
  OP("x.gather(0, edges(y))", graph, gather(x, 0, edges(y)));
}

void overwriting(Table& table) {
  OP("x.scatter(1, ints([2, 0, 1, 2]).reshape(2, 2), y)", on(s(3, 3), s(2, 2)),
     scatter(x, 1, ints({2, 0, 1, 2}).reshape({2, 2}), y));
  OP("x.scatter(-1, (y > 0).long(), 1.5)", (Shapes{on(s(2, 3), s(2, 2)), on(s(2, 3), s(0, 2))}),
     scatter(x, -1, to(y > 0, DType::Int64), 1.5));
  OP("x.index_put((ints([1, 0]), ints([-1, 1])), y)",
     (Shapes{on(s(2, 3, 2), s(2)), on(s(2, 3), s())}),
     index_put(x, {ints({1, 0}), ints({-1, 1})}, y));
  OP("x.index_put((ints([1, 0, 1]),), y, True)", on(s(2, 2), s(3, 1)),
     index_put(x, {ints({1, 0, 1})}, y, true));
  OP("x.index_put((y > 0,), torch.tensor(2.))",
     (Shapes{on(s(2, 3, 2), s(2, 3)), on(s(0, 2), s(0))}), index_put(x, {y > 0}, 2));
  OP("x.masked_select(y > 0)", two, masked_select(x, y > 0));
  OP("x.index_copy(1, ints([2, 0]), y)", (Shapes{on(s(2, 3), s(2, 2)), on(s(0, 3), s(0, 2))}),
     index_copy(x, 1, ints({2, 0}), y));
}

}  // namespace

void add_layout_rows(Table& table) {
  views(table);
  rearrangements(table);
  indexing(table);
  scattering(table);
  overwriting(table);
}

}  // namespace testing::rows
