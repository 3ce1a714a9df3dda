// Each kernel against the CPU's, at sizes that take its other paths: several warps, several blocks,
// a second pass, a ragged end. The op table's small operands reach few of them.

#include "shardgrad/kernels/calls/copies.h"
#include "shardgrad/kernels/calls/elementwise.h"
#include "shardgrad/kernels/calls/fingerprint.h"
#include "shardgrad/kernels/calls/launch.h"
#include "shardgrad/kernels/calls/matmul.h"
#include "shardgrad/kernels/calls/recipe.h"
#include "tests/cuda/comparing.h"

namespace {

using namespace testing;
using namespace testing::comparing;

template <class... Functors>
void check_functors(functors::List<Functors...> /*all*/, DType dtype, std::int64_t size) {
  int functor = 0;
  for (const auto& traits : {std::pair{Functors::kArity, Functors::kIntegers}...}) {
    const int index = functor++;
    if (dtype == DType::Int64 && !traits.second) continue;
    CAPTURE(index);
    const auto operand = [&] { return noise(size, dtype); };
    check({operand(), operand(), operand(), operand()}, [&](const Arrays& a) {
      const std::array<Input, 3> inputs{a[1], a[2], a[3]};
      map("test", index, compute_dtype(dtype), a[0], std::span(inputs).first(traits.first));
    });
  }
}

TEST_CASE("every functor, in packs and one element at a time") {
  const DType dtype = GENERATE(numeric());
  check_functors(functors::All{}, dtype, GENERATE(1028, 301));
}

TEST_CASE("elementwise operands may be of mixed dtypes, strided, broadcast or misaligned") {
  const DType in = GENERATE(DType::Bool, numeric());
  const DType out = GENERATE(DType::Bool, numeric());
  const auto view = GENERATE(values<std::function<Array(const Array&)>>(
      {[](const Array& x) { return x.sliced(2, 0, 8); },
       [](const Array& x) { return x.sliced(2, 1, 8); },
       [](const Array& x) { return x.sliced(2, 0, 8, 2); },
       [](const Array& x) { return x.sliced(2, 3, 1); },
       [](const Array& x) { return x.sliced(2, 4, 8).sliced(0, 1, 1); },
       [](const Array& x) { return x.sliced(2, 0, 8).transposed(1, 2); }}));
  check({noise({5, 8, 8}, out), noise({5, 8, 16}, in), noise(8, DType::BFloat16)},
        [&](const Arrays& a) {
          map<functors::AddScaled>("test", a[0], {view(a[1]), a[2], Scalar(2)}, DType::Float32);
        });
}

TEST_CASE("any part of a recipe is what the CPU makes") {
  const Kind kind =
      GENERATE(Kind::Uniform, Kind::Normal, Kind::Bernoulli, Kind::Integer, Kind::Index);
  const DType dtype = GENERATE(floating());
  const std::int64_t first = GENERATE(0L, 3L, (1L << 33) + 2);
  check({noise(1501, dtype)}, [&](const Arrays& a) {
    generate({kind, {1, 2}, 0.25, 2, -5, 11}, first, a[0].sliced(0, 1, 1499));
    generate({kind, {1, 3}, 0.25, 2, -5, 11}, first, a[0].sliced(0, 0, 701));
  });
}

TEST_CASE("products of transposed, sliced and broadcast matrices", "[cublas]") {
  const DType dtype = GENERATE(floating());
  const DType out = GENERATE(false, true) ? widened(dtype) : dtype;
  const std::int64_t batch = GENERATE(1, 3);
  const std::int64_t m = GENERATE(1, 17);
  const int variant = GENERATE(range(0, 8));
  check({noise({batch, m, 9}, out), noise({batch, 40, 40}, dtype), noise({1, 40, 40}, dtype)},
        [&](const Arrays& a) {
          const Array left = (variant & 1) != 0 ? a[1].transposed(1, 2) : a[1];
          const Array right = (variant & 2) != 0 ? a[2].transposed(1, 2) : a[2];
          multiply("test", left.sliced(1, 1, m).sliced(2, 2, 33),
                   right.sliced(1, 3, 33).sliced(2, 0, 9).expanded({batch, 33, 9}), a[0],
                   (variant & 4) != 0);
        });
}

TEST_CASE("products with a long, odd side in aligned rows", "[cublas]") {
  const DType dtype = GENERATE(floating());
  const bool accumulates = GENERATE(false, true);
  const auto odd = [](const Array& x) { return x.sliced(1, 0, 1035); };
  const auto product = [&](const Dims& a, const Dims& b, const Dims& c, auto operands) {
    check({noise(a, dtype), noise(b, dtype), noise(c, widened(dtype))}, [&](const Arrays& x) {
      const auto [left, right, out] = operands(x);
      multiply("test", left, right, out, accumulates);
    });
  };
  product({8, 16}, {1035, 16}, {8, 1040}, [&](const Arrays& x) {
    return std::array{x[0], x[1].transposed(0, 1), odd(x[2])};
  });
  product({8, 1040}, {1035, 16}, {8, 16}, [&](const Arrays& x) {
    return std::array{odd(x[0]), x[1], x[2]};
  });
  product({8, 1040}, {8, 16}, {1035, 16}, [&](const Arrays& x) {
    return std::array{odd(x[0]).transposed(0, 1), x[1], x[2]};
  });
}

TEST_CASE("TF32 is used only when it is allowed", "[cublas]") {
  const Array a = noise({256, 256}, DType::Float32);
  const auto square = [&](Device device, bool tf32) {
    const Array x = moved(a, device);
    const Array y = Array::empty("test", a.shape, a.dtype(), device);
    set_allow_tf32(tf32);
    multiply("test", x, x, y, false);
    set_allow_tf32(false);
    return values_of(y);
  };
  CHECK(!allow_tf32());
  const std::vector<double> exact = square(Device::cpu(), true);
  CHECK(difference(square(last_gpu(), false), exact) < 1e-5);
  const double rounded = difference(square(last_gpu(), true), exact);
  CHECK((rounded > 1e-5 && rounded < 1e-2));
}

TEST_CASE("reductions and running sums along any axis") {
  const DType dtype = GENERATE(numeric());
  const Axis axis = GENERATE(Axis{700, 3, 1}, Axis{3, 17, 1}, Axis{3, 700, 1}, Axis{2, 20001, 1},
                             Axis{2, 50, 3}, Axis{1, 4100, 5}, Axis{2, 300, 70}, Axis{2, 600, 272});
  const Array in = noise({axis.outer, axis.length, axis.inner}, dtype);
  const Dims results{axis.outer, axis.inner};
  const auto reduce = [&](Reducer kind, const Array& from, DType result) {
    check({from, noise(results, result)}, [&](const Arrays& a) {
      launch("test", {reading(a[0]), writing(a[1])},
             [&](const Launch& k) { k.backend.reduce(k.stream, kind, axis, k[0], k[1]); });
    });
  };
  reduce(Reducer::Sum, in, widened(dtype));
  if (is_floating(dtype)) {
    reduce(Reducer::Mean, in, widened(dtype));
    reduce(Reducer::Norm, in, widened(dtype));
  }
  for (const bool reversed : {false, true}) {
    check({in, noise(in.shape, dtype)}, [&](const Arrays& a) {
      launch("test", {reading(a[0]), writing(a[1])},
             [&](const Launch& k) { k.backend.cumsum(k.stream, axis, reversed, k[0], k[1]); });
    });
  }
  if (is_floating(dtype)) set(in, in.size() - 2 * axis.inner, axis.inner + 1, kNan);
  reduce(Reducer::Max, in, widened(dtype));
  reduce(Reducer::Min, in, widened(dtype));
  reduce(Reducer::ArgMax, in, DType::Int64);
}

TEST_CASE("a dot product and a step of Adam") {
  const DType dtype = GENERATE(DType::Float32, DType::Float64);
  const std::int64_t size = GENERATE(5, 30001);
  const Array x = integers(size, 9, dtype);
  check({x, integers(size, 9, dtype), noise(1, DType::Float64)}, [&](const Arrays& a) {
    launch("test", {reading(a[0]), reading(a[1]), writing(a[2])},
           [&](const Launch& k) { k.backend.add_dot(k.stream, size, k[0], k[1], k[2]); });
  });
  check({noise(size, dtype), noise(size, dtype), noise(size, dtype), x}, [&](const Arrays& a) {
    launch("test", {reading(a[0]), writing(a[1]), writing(a[2]), writing(a[3])},
           [&](const Launch& k) {
             const AdamPart part{size, k[0].data, k[1].data, k[2].data, k[3].data};
             k.backend.adam(k.stream, dtype, {0.9, 0.8, 1e-3, 0.1, 1.5, 0.2, 0.7}, {&part, 1});
           });
  });
}

TEST_CASE("many copies at once, of any length and alignment") {
  const DType dtype = GENERATE(floating());
  const double factor = GENERATE(1.0, 0.25);
  check({noise(20'000, dtype), noise(20'000, dtype)}, [&](const Arrays& a) {
    std::vector<Copy> copies;
    for (std::int64_t i = 0, first = 0; i < 150; ++i) {
      const std::int64_t length = i == 70 ? 5000 : i;
      copies.push_back({a[0].sliced(0, first, length),
                        i % 7 == 0 ? Array() : a[1].sliced(0, 8 * i, length), i % 3 == 0});
      first += length + i % 2;
    }
    copy_all("test", copies, factor);
  });
}

TEST_CASE("sorting is stable, with NaN the largest value") {
  const DType dtype = GENERATE(DType::Int64, DType::BFloat16, DType::Float64);
  const Rows rows = GENERATE(Rows{3, 1}, Rows{3, 13}, Rows{2, 300}, Rows{2, 4500});
  const bool descending = GENERATE(false, true);
  const Array in = noise({rows.count, rows.width}, dtype);
  std::int64_t at = 0;
  for (const double special : {kNan, 0.0, -0.0, kInfinity, -kNan, 0.0, -kInfinity}) {
    if (is_floating(dtype) && at < in.size()) set(in, at++, 1, special);
  }
  check({in, noise(in.shape, DType::Int64)}, [&](const Arrays& a) {
    launch("test", {reading(a[0]), writing(a[1])},
           [&](const Launch& k) { k.backend.argsort(k.stream, rows, descending, k[0], k[1]); });
  });
}

void take(IndexCall call, const Array& indices, const Array& table, const Array& picked) {
  launch("test", {reading(indices), reading(table), writing(picked)}, [&](const Launch& k) {
    call.indices = k[0];
    k.backend.take(k.stream, call, k[1], k[2]);
  });
}

void put(IndexCall call, const Array& indices, const Array& picked, const Array& table,
         Joining joining = Joining::Add) {
  launch("test", {reading(indices), reading(picked), writing(table)}, [&](const Launch& k) {
    call.indices = k[0];
    k.backend.put(k.stream, call, joining, k[1], k[2]);
  });
}

TEST_CASE("entries are picked and added to, with repeated indices") {
  const DType dtype = GENERATE(DType::Bool, numeric());
  const int index_dims = GENERATE(1, 2, 3);
  const Axis axis = GENERATE(Axis{1, 20, 16}, Axis{3, 7, 5}, Axis{1, 90, 1});
  const IndexCall call{"test", axis,           axis.inner == 1 ? 2500 : 70,
                       {},     index_dims > 1, index_dims > 2};
  const Dims picked{axis.outer, call.count, axis.inner};
  const Arrays arrays{
      integers(index_dims > 1 ? subshape(picked, 0, index_dims) : Dims(call.count), axis.length),
      noise({axis.outer, axis.length, axis.inner}, dtype), noise(picked, dtype)};
  check(arrays, [&](const Arrays& a) { take(call, a[0], a[1], a[2]); });
  if (dtype == DType::Bool) return;
  for (const Joining joining : {Joining::Add, Joining::Max, Joining::Min}) {
    check(arrays, [&](const Arrays& a) {
      const Array table = densified(a[1], widened(dtype));
      put(call, a[0], densified(a[2], widened(dtype)), table, joining);
      assign(a[1], table);
    });
  }
}

TEST_CASE("a bad index touches no memory, and is reported once, when the host next waits") {
  const Device gpu = last_gpu();
  const double bad = GENERATE(-1.0, 3.0, 1e12);
  const Array indices = array_of({2, bad}, DType::Int64, gpu);
  const Array table = array_of({10, 20, 30}, DType::Float32, gpu);
  const Array picked = array_of({1, 2}, DType::Float32, gpu);
  const IndexCall call{"embedding", {1, 3, 1}, 2, {}, false};
  const std::string range =
      ": index " + std::to_string(std::int64_t(bad)) + " is out of range for a size of 3";

  put(call, indices, picked, table);
  CHECK_ERROR(synchronize(gpu), "embedding" + range);
  CHECK(values_of(table) == std::vector<double>{10, 20, 31});
  take(call, indices, table, picked);
  CHECK_ERROR(values_of(picked), "embedding" + range);
  CHECK(values_of(picked) == std::vector<double>{31, 0});

  const Array logits = filled({2, 3}, 0, DType::Float32, gpu);
  const Array log_sums = filled({2, 2}, 0, DType::Float32, gpu);
  launch("test", {reading(logits), reading(indices), writing(log_sums), writing(picked)},
         [&](const Launch& k) {
           k.backend.cross_entropy(k.stream, {{2, 3}, -100, k[0], k[1], k[2]}, k[3]);
         });
  CHECK_ERROR(synchronize(gpu), "cross_entropy" + range);
}

TEST_CASE("softmax and cross entropy, with masked entries and ignored rows") {
  const DType dtype = GENERATE(floating());
  const Rows rows{4, GENERATE(widths())};
  const Dims shape{rows.count, rows.width};
  const Array x = noise(shape, dtype);
  set(x, 0, rows.width * 3 / 2, -kInfinity);
  set(x, x.size() - 1, 1, 200);
  for (const bool log : {false, true}) {
    check({x, noise(shape, dtype)}, [&](const Arrays& a) {
      launch("test", {reading(a[0]), writing(a[1])},
             [&](const Launch& k) { k.backend.softmax(k.stream, rows, log, k[0], k[1]); });
    });
  }
  const Array labels = integers(rows.count, rows.width);
  set(labels, 0, 1, -100);
  // The padding holds the largest logit.
  const std::int64_t padding = rows.width > 1 ? GENERATE(0, 1) : 0;
  const Rows used{rows.count, rows.width - padding};
  map<functors::Minimum>("test", labels, {labels, Scalar(used.width - 1)});
  check({x, labels, noise({rows.count, 2}, widened(dtype)), noise(rows.count, widened(dtype))},
        [&](const Arrays& a) {
          launch("test", {reading(a[0]), reading(a[1]), writing(a[2]), writing(a[3])},
                 [&](const Launch& k) {
                   k.backend.cross_entropy(k.stream, {used, -100, k[0], k[1], k[2], padding}, k[3]);
                 });
        });
}

TEST_CASE("no sum loses accuracy over a long row") {
  // Equal terms round alike, so their errors add up.
  const Tensor row = pad(ones(1000, {.dtype = DType::Float32}), {0, 1 << 21}, 0.3);
  const std::vector<TensorFunction> functions{
      [](const Tensor& x) { return softmax(x, 0); },
      [](const Tensor& x) { return layer_norm(x, x.numel()); },
      [](const Tensor& x) {
        const Tensor some = x.slice(0, 0, 10'000);
        return index_add(x.slice(0, 0, 1), 0, zeros_like(some, {.dtype = DType::Int64}), some);
      }};
  for (const TensorFunction& f : functions) {
    CHECK(difference(f(row.to(last_gpu())).to_vector<double>(),
                     f(row.to(DType::Float64)).to_vector<double>()) < 1e-6);
  }
}

TEST_CASE("fingerprints are the CPU's") {
  const DType dtype = GENERATE(DType::Bool, DType::BFloat16, DType::Float32, DType::Int64);
  for (const std::int64_t count : {0, 3, 700, 20'000}) {
    const Array array = integers(count, 2, dtype);
    const std::vector<std::uint64_t> both = fingerprints(Arrays{array, moved(array, last_gpu())});
    CHECK(both[0] == both[1]);
  }
}

}  // namespace
