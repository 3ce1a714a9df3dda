#pragma once

#include <array>
#include <span>

#include "shardgrad/kernels/interface/span.h"
#include "shardgrad/kernels/portable/philox.h"
#include "shardgrad/runtime/devices/driver.h"
#include "shardgrad/runtime/memory/shape.h"
#include "shardgrad/runtime/scalar.h"

namespace shardgrad::detail {

/// An elementwise kernel. Operands of any dtype are converted to `compute` as they are read, and
/// the result to the output's dtype. The output may be one of the inputs, with the same strides.
struct MapCall {
  struct Operand {
    Span span;  ///< Null for a number, which is in `value`.
    Dims strides;
    Scalar value;
  };
  static constexpr int kMostInputs = 3;

  int functor = 0;                 ///< Its index in `functors::All`.
  DType compute = DType::Float32;  ///< float32, float64 or int64.
  Dims shape;                      ///< Merged as far as the strides allow; never empty.
  int inputs = 0;
  std::array<Operand, 1 + kMostInputs> operands;  ///< The output, then the inputs.
};

/// Mean and Norm, which is the Euclidean one, take floating operands only.
enum class Reducer : std::uint8_t { Sum, Mean, Norm, Max, Min, ArgMax };

/// A batch of row-major matrices, each stored as it is or transposed.
struct Matrices {
  Span span;
  std::int64_t leading = 0;  ///< The stride between stored rows: at least their length, and 1.
  std::int64_t batch_stride = 0;
  bool transposed = false;
};

/// c = a b, or c += a b, for a of [m, k] and b of [k, n]. No size is 0, and c is not transposed.
/// The operands share a dtype, but for bfloat16 ones c may be float32.
struct MatmulCall {
  std::int64_t batch = 1, m = 0, n = 0, k = 0;
  Matrices a, b, c;
  bool accumulate = false;
};

/// c = a b + onto + bias, for a batch of one and operands of one dtype. `onto` is laid out as c
/// is, and may be c. `bias` is one row. Either may be absent.
struct AffineCall {
  MatmulCall product;
  Span onto, bias;
};

/// Turns the pairs of elements i and i + `half` in each of `rows` rows, forward or back. Row r
/// takes row (r / `repeat`) mod `period` of the cosines and sines, which are `half` wide.
struct RotateCall {
  std::int64_t rows = 0, half = 0, repeat = 1, period = 1;
  bool back = false;
  Span x, cosines, sines, y;
};

/// Fourier transforms along `axis`, which is that of the signal. Complex numbers are pairs.
struct FourierCall {
  /// The last two are between a real signal and the first half of its spectrum.
  enum class Kind : std::uint8_t { Forward, Inverse, FromReal, ToReal };

  const char* op = "";
  Kind kind = Kind::Forward;
  Axis axis;
  double scale = 1;
  /// A power of two that also scales a half spectrum's frequencies, but for those of 0 and of half
  /// the length. The imaginary parts of those two count as 0.
  double inside = 1;

  SHARDGRAD_PORTABLE std::int64_t frequencies() const {
    return kind == Kind::Forward || kind == Kind::Inverse ? axis.length : axis.length / 2 + 1;
  }
};

/// Picks entries along `axis` of a table by `count` int64 indices for each of `axis.outer` and
/// `axis.inner`. The picked entries are [outer, count, inner].
struct IndexCall {
  const char* op = "";  ///< Whom to blame for an index outside [0, axis.length).
  Axis axis;
  std::int64_t count = 0;
  Span indices;
  /// Whether indices are [outer, count] rather than [count], and besides whether they are
  /// [outer, count, inner].
  bool per_outer = false, per_element = false;
};

/// How picked entries join those of a table. A NaN wins a maximum or a minimum.
enum class Joining : std::uint8_t { Add, Multiply, Max, Min };

struct Rows {
  std::int64_t count = 0, width = 0;

  std::int64_t size() const { return count * width; }
};

/// Cross entropy of rows of logits against int64 labels. `log_sums` has each row's logsumexp as two
/// terms, its largest logit and the rest, since beside a large logit the rest would round away.
/// It, the losses and their cotangents are float32 for bfloat16 logits.
struct CrossEntropyCall {
  Rows rows;
  std::int64_t ignore_index = 0;
  Span logits, labels, log_sums;
  /// Unused elements after each row of the logits, and of their gradient.
  std::int64_t padding = 0;

  SHARDGRAD_PORTABLE std::int64_t stride() const { return rows.width + padding; }
};

/// One step of Adam. With g = gradient + coupled_decay × weight, and the moments updated by g:
/// weight = weight × decay_factor − step_size × mean / (sqrt(variance) × correction + eps).
struct AdamCoefficients {
  double beta1 = 0, beta2 = 0, eps = 0, step_size = 0, correction = 1;
  double coupled_decay = 0, decay_factor = 1;
};

/// to = factor × from, or to += that. With no `from`, it counts as zeros.
struct CopyPart {
  std::int64_t count = 0;
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  bool adds = false;
};

/// With `Traits::batches`, there may be a `rounded`, which gets the new weights as bfloat16.
struct AdamPart {
  std::int64_t count = 0;
  const std::byte* gradient = nullptr;
  std::byte* weight = nullptr;
  std::byte* mean = nullptr;
  std::byte* variance = nullptr;
  std::byte* rounded = nullptr;
};

/// Gets the sum of `hash_term` over its bytes, in the int64 at `total`.
struct HashPart {
  std::int64_t bytes = 0;
  const std::byte* from = nullptr;
  std::byte* total = nullptr;
};

/// What a back end can do, and which sizes suit it. No op asks for the type of its device.
struct Traits {
  /// Whether kernels take bfloat16. If not, callers convert it, except for `map`, `take` and the
  /// kernels that say that they take any floating dtype.
  bool takes_bfloat16;
  /// Whether `matmul` at least takes it for a and b.
  bool multiplies_bfloat16;
  bool has_affine;
  /// Whether a launch costs more than the work on a small array, so that many should share one.
  bool batches;
  /// Whether an elementwise op is so cheap beside a product that its result is not worth keeping.
  bool recomputes_elementwise;
  /// Whether work is shared among `num_threads()`.
  bool threaded;
  /// Products are slow unless their rows start at multiples of this many bytes.
  std::int64_t row_alignment;
  /// How many elements the largest array should have in work that is done a tile at a time: what
  /// suits the cache, or what is worth a launch.
  std::int64_t tile_elements;
  /// The same for each thread's block of an elementwise rule.
  std::int64_t rule_elements;
  /// The bytes of a block of a large product that make it worth adding to a whole weight.
  std::int64_t product_block_bytes;
};

class AttentionKernels;

class ImageKernels;
struct NormColumns;
struct RowCall;

/// The kernels of one type of device. They see pinned spans, and never an empty output.
///
/// The floating operands of a kernel share a dtype unless it says otherwise. Every kernel gives
/// the same bits in every run. The error of a sum along a row or an axis does not grow with its
/// length, except in matrix products.
class Backend : Immovable {
 public:
  virtual ~Backend() = default;

  virtual const Traits& traits() const = 0;

  virtual AttentionKernels& attention() = 0;
  virtual ImageKernels& images() = 0;

  virtual void map(Stream stream, const MapCall& call) = 0;
  /// Elements `first` to `first + count` of a recipe, as float32, float64 or int64.
  virtual void generate(Stream stream, const Recipe& recipe, std::int64_t first, std::int64_t count,
                        Span out) = 0;
  /// y = x times the elements of a recipe, for any floating dtype.
  virtual void dropout(Stream stream, const Recipe& recipe, std::int64_t count, Span x,
                       Total y) = 0;
  /// For any floating dtype.
  virtual void rotate(Stream stream, const RotateCall& call) = 0;
  virtual void matmul(Stream stream, const MatmulCall& call) = 0;

  /// Returns false, and does nothing, if no one kernel suits these operands.
  virtual bool affine(Stream /*stream*/, const AffineCall& /*call*/) { return false; }

  /// Reduces a length of 1 or more, floating or int64, to [outer, inner]. A NaN wins a maximum or
  /// minimum. ArgMax gives the first winner's position as an int64. A floating result overflows or
  /// vanishes only if it does not fit, and is float32 for bfloat16.
  virtual void reduce(Stream stream, Reducer kind, Axis axis, Span in, Span out) = 0;
  /// Running sums along the axis, floating or int64, from its end if `reversed`.
  virtual void cumsum(Stream stream, Axis axis, bool reversed, Span in, Span out) = 0;
  /// yᵢ = factorsᵢ yᵢ₋₁ + termsᵢ along the axis, from its end if `reversed`, in float64 or int64.
  /// With no terms, y is the running product.
  virtual void recur(Stream stream, Axis axis, bool reversed, Span factors, Span terms, Span y) = 0;
  /// Adds the sum of a × b, for float32 or float64 operands, to the float64 at `total`.
  virtual void add_dot(Stream stream, std::int64_t count, Span a, Span b, Span total) = 0;
  /// For float32 or float64.
  virtual void fourier(Stream stream, const FourierCall& call, Span in, Span out) = 0;

  /// Copies the picked entries of a table of any dtype.
  virtual void take(Stream stream, const IndexCall& call, Span table, Span picked) = 0;
  /// Joins `picked` to the picked entries of a floating or int64 table.
  virtual void put(Stream stream, const IndexCall& call, Joining joining, Span picked,
                   Span table) = 0;
  /// The int64 positions that sort each row, stably. A NaN is the largest value.
  virtual void argsort(Stream stream, Rows rows, bool descending, Span in, Span order) = 0;

  /// Softmax of each row, or its logarithm. A row of −inf alone gives zeros, or −inf.
  virtual void softmax(Stream stream, Rows rows, bool log, Span x, Span y) = 0;
  /// Each row's loss, 0 where it is ignored. Any other label outside the row is an error.
  virtual void cross_entropy(Stream stream, const CrossEntropyCall& call, Span losses) = 0;
  /// Runs one of the kernels of rows.h on each row.
  virtual void run_rows(Stream stream, const RowCall& call) = 0;
  virtual void norm_columns(Stream stream, Rows rows, const NormColumns& kernel) = 0;

  // These take many dense arrays at once. None is empty, and a `dtype` is floating.
  virtual void hash(Stream stream, std::span<const HashPart> parts) = 0;
  virtual void adam(Stream stream, DType dtype, const AdamCoefficients& coefficients,
                    std::span<const AdamPart> parts) = 0;
  /// Only with `Traits::batches`.
  virtual void copy(Stream, DType, double /*factor*/, std::span<const CopyPart>) {}
};

Backend& cpu_backend();

/// Throws, saying why, if no GPU can be used.
Backend& cuda_backend();

inline Backend& backend(Device device) {
  return device.type == DeviceType::Cpu ? cpu_backend() : cuda_backend();
}

inline const Traits& traits(Device device) { return backend(device).traits(); }

}  // namespace shardgrad::detail
