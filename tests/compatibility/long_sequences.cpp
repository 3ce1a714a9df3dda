// The names for long sequences: attention's further options, and linear_cross_entropy.

#include "expect.h"

void use_long_sequences() {
  // Equal scores make each result the mean of the values that its query sees.
  const sg::AttentionOptions options{.is_causal = true, .enable_gqa = true, .sliding_window = 2};
  const Tensor mixed = sg::scaled_dot_product_attention(sg::zeros({4, 3, 1}), sg::zeros({2, 3, 1}),
                                                        counting({2, 3, 1}), options);
  EXPECT(is(mixed, {1, 1.5, 2.5, 1, 1.5, 2.5, 4, 4.5, 5.5, 4, 4.5, 5.5}));

  const Tensor hidden = counting({2, 3});
  const Tensor weight = sg::zeros({4, 3});
  EXPECT(is(sg::linear_cross_entropy(hidden, weight, ints({0, 3})), {std::log(4)}));
  EXPECT(is(sg::linear_cross_entropy(hidden, weight, ints({0, 3}),
                                     {.ignore_index = 3, .reduction = sg::Reduction::None}),
            {std::log(4), 0}));
}
