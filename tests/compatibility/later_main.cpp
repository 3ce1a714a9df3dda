// The start of each program for names that came after the first release.

#include <cstdio>

#include "expect.h"

/// Runs with float64 as the default type.
void use_later_names();

namespace {

int failures = 0;

}  // namespace

void expect(bool holds, const char* what, const char* file, int line) {
  if (holds) return;
  ++failures;
  std::fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, what);
}

int main() {
  sg::set_default_dtype(DType::Float64);
  use_later_names();
  return failures == 0 ? 0 : 1;
}
