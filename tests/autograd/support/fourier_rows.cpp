// The op table's rows for `fft`. In PyTorch's spelling, C views pairs as complex, and R undoes
// that.

#include <cmath>

#include "tests/autograd/support/op_rows.h"

namespace testing::rows {

void add_fourier_rows(Table& table) {
  using fft::Norm;
  const Shapes pairs{on(s(2, 3, 2)), on(s(4, 2)), on(s(1, 2))};
  OP("R(torch.fft.fft(C(x)))", pairs, fft::fft(x));
  OP("R(torch.fft.fft(C(x), 5, 0, 'ortho'))", pairs[0], fft::fft(x, {5, 0, Norm::Ortho}));
  OP("R(torch.fft.ifft(C(x)))", pairs, fft::ifft(x));
  OP("R(torch.fft.ifft(C(x), 2, norm='forward'))", pairs[0],
     fft::ifft(x, {.n = 2, .norm = Norm::Forward}));
  const Shapes signals{on(s(2, 4)), on(s(5)), on(s(2)), on(s(1))};
  OP("R(torch.fft.rfft(x))", signals, fft::rfft(x));
  OP("R(torch.fft.rfft(x, 6, -2, 'forward'))", on(s(2, 3, 2)),
     fft::rfft(x, {6, -2, Norm::Forward}));
  OP("torch.fft.irfft(C(x))", (Shapes{pairs[0], on(s(2, 2))}), fft::irfft(x));
  OP("torch.fft.irfft(C(x), 5, 0, 'ortho')", pairs, fft::irfft(x, {5, 0, Norm::Ortho}));

  OP("R(torch.fft.fftn(C(x)))", pairs[0], fft::fftn(x));
  OP("R(torch.fft.ifftn(C(x), (3, -1), (2, 0)))", on(s(2, 1, 2, 2)),
     fft::ifftn(x, {{3, -1}, {2, 0}}));
  OP("R(torch.fft.rfftn(x))", on(s(2, 2, 3)), fft::rfftn(x));
  OP("R(torch.fft.rfftn(x, dim=(1, 0), norm='ortho'))", on(s(4, 3)),
     fft::rfftn(x, {.dim = {1, 0}, .norm = Norm::Ortho}));
  OP("torch.fft.irfftn(C(x))", pairs[0], fft::irfftn(x));
  OP("torch.fft.irfftn(C(x), (3, 3))", on(s(2, 2, 2, 2)), fft::irfftn(x, {.s = {3, 3}}));

  OP("R(C(x) * C(y))", (Shapes{on(s(2, 1, 2), s(3, 2)), on(s(2), s(2)), on(s(0, 2), s(2))}),
     fft::multiply(x, y));
  OP("R(torch.complex(x, y))", two, fft::complex(x, y));
  OP("R(C(x).conj())", pairs[0], fft::conj(x));
  OP("x * torch.fft.fftfreq(4, 0.5)", on(s()), x * fft::fftfreq(4, 0.5, {.dtype = x.dtype()}));
  OP("x * torch.fft.fftfreq(5)", on(s()), x * fft::fftfreq(5, 1, {.dtype = x.dtype()}));
  OP("x * torch.fft.rfftfreq(5, 2)", on(s()), x * fft::rfftfreq(5, 2, {.dtype = x.dtype()}));
}

}  // namespace testing::rows
