// Reading a number without waiting for a GPU.

#include "expect.h"

void use_later_names() {
  const sg::Tensor x = sg::full({}, 3.0);
  const sg::PendingItem pending(x);
  x.zero_();
  EXPECT(pending.get() == 3);
  EXPECT(throws([] { sg::PendingItem(sg::ones(2)).get(); }));
}
