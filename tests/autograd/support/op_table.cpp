#include "tests/autograd/support/op_table.h"

#include "tests/autograd/support/op_rows.h"

namespace testing {

using namespace shardgrad;

std::string OpCase::name() const {
  std::string text = torch;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    text += (i == 0 ? " on " : ", ") + to_string(shapes[i]);
  }
  return text;
}

Tensors OpCase::inputs() const {
  Generator generator{1};
  Tensors tensors;
  for (const Dims& shape : shapes) {
    tensors.push_back(
        randn(shape, {.dtype = DType::Float64, .requires_grad = true, .generator = &generator}));
  }
  return tensors;
}

Tensor OpCase::operator()(const Tensors& inputs) const {
  Tensors all = inputs;
  all.resize(3);
  return op(all[0], all[1], all[2]);
}

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = [] {
    rows::Table table;
    rows::add_elementwise_rows(table);
    rows::add_layout_rows(table);
    rows::add_algebra_rows(table);
    rows::add_layer_rows(table);
    rows::add_image_rows(table);
    rows::add_fourier_rows(table);
    rows::add_linalg_rows(table);
    return table.cases;
  }();
  return cases;
}

Tensor unless_refused(const OpCase& op, const Tensors& inputs) {
  try {
    Tensor result = op(inputs);
    synchronize();  // A GPU reports a bad index only now.
    return result;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace testing
