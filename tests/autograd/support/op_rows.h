#pragma once

#include "tests/autograd/support/op_table.h"

/// The op table has every op, beside its spelling in PyTorch and the shapes to try it on.
/// ops_test.cpp and precision_test.cpp do the rest. After changing a row, run
/// scripts/dev/make_op_fixtures.py.
namespace testing::rows {

using namespace shardgrad;

/// Several choices of a shape for each operand.
using Shapes = std::vector<std::vector<Dims>>;

template <class... Operands>
std::vector<Dims> on(const Operands&... shapes) {
  return {shapes...};
}

template <class... Sizes>
Dims s(Sizes... sizes) {
  return {sizes...};
}

inline const Shapes one{on(s(2, 3)), on(s()), on(s(0, 2))};
inline const Shapes two{on(s(2, 1, 2), s(3, 1)), on(s(3), s()), on(s(), s()), on(s(0, 2), s(2))};
inline const Shapes alike{on(s(2, 3), s(2, 3)), on(s(), s()), on(s(0, 2), s(0, 2))};
inline const Shapes filled{on(s(2, 3)), on(s())};
inline const Shapes matrix{on(s(2, 3)), on(s(0, 3))};
inline const Shapes block{on(s(2, 3, 2)), on(s(2, 0, 2)), on(s(0, 3, 2))};

// The fixture script has these as well.
inline Tensor positive(const Tensor& x) { return square(x) + 0.5; }
inline Tensor ints(const std::vector<std::int64_t>& values) { return from_vector(values); }

struct Table {
  void add(const char* torch, const Shapes& choices, OpCase::Op op) {
    for (const std::vector<Dims>& shapes : choices) cases.push_back({torch, op, shapes});
  }
  void add(const char* torch, const std::vector<Dims>& shapes, OpCase::Op op) {
    cases.push_back({torch, op, shapes});
  }

  std::vector<OpCase> cases;
};

#define OP(torch, shapes, ...)                                    \
  table.add(torch, shapes,                                        \
            [](const Tensor& x, [[maybe_unused]] const Tensor& y, \
               [[maybe_unused]] const Tensor& z) { return __VA_ARGS__; })

void add_elementwise_rows(Table& table);
void add_layout_rows(Table& table);
void add_algebra_rows(Table& table);
void add_layer_rows(Table& table);
void add_image_rows(Table& table);
void add_fourier_rows(Table& table);
void add_linalg_rows(Table& table);

}  // namespace testing::rows
