// A host with its own Eigen, and perhaps with -ffast-math, which must not reach the library.

#include <shardgrad/shardgrad.h>

#include <Eigen/Core>
#include <cstdio>

namespace sg = shardgrad;

int main() {
  // Without OpenBLAS, both sides run Eigen's product of doubles.
  constexpr int n = 150;
  using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Matrix a = Matrix::Random(n, n);
  const Matrix expected = (a * a).array().tanh();
  const sg::Tensor lent = sg::borrow_buffer(a.data(), {n, n});
  const sg::Tensor errors = lent.matmul(lent).tanh() - sg::borrow_buffer(expected.data(), {n, n});
  if (!(errors.abs() < 1e-4).all().item<bool>()) {
    std::puts("the library's product is not the host's");
    return 1;
  }

  const sg::Tensor odd = sg::arange(3) / sg::zeros(3);  // NaN, inf, inf
  if (sg::isnan(odd).sum().item<int>() != 1 || sg::isfinite(odd).any().item<bool>()) {
    std::puts("the library has lost its NaNs and infinities");
    return 1;
  }
  std::printf("the library agrees with the host's Eigen %d.%d.%d\n", EIGEN_WORLD_VERSION,
              EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION);
}
