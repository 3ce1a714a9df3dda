#pragma once

#include "shardgrad/kernels/cuda/heads.cuh"
#include "shardgrad/kernels/cuda/slab.cuh"

/// The frame of attention's kernels on tensor cores. A block *owns* some queries of a head, or some
/// keys, with a slab of them for each warp. It sweeps over the *others* that they meet, a tile at a
/// time, and copies the next tile to shared memory while it works on this one. Only the owner adds
/// to a row of a result, so there are no atomics.
namespace shardgrad::detail::cuda::sweeps {

inline constexpr int kWarps = 4;
inline constexpr int kOwned = kWarps * kSlabRows;
/// Positions are ints, of which a few may be added.
inline constexpr std::int64_t kMostPositions = std::int64_t{1} << 28;

enum class Side : std::uint8_t { Queries, Keys };

/// What one pass tells the next about each query, in a plane each. A probability is
/// exp(score − shift) / sum, in two terms because beside a large shift the sum would round away.
enum Statistic : std::uint8_t { Shift, Log2Sum, SumD, SumE, SumF };

/// Who meets whom, but for the mask. Nothing else in these kernels knows. Both ends of the reach
/// must never fall from one row to the next.
struct Sight {
  struct Reach {
    int begin, end;
  };
  int owned, others, before, after;
  const Range* segments;

  static Sight of(const AttentionShape& shape, Side side) {
    const auto queries = static_cast<int>(shape.queries);
    const auto keys = static_cast<int>(shape.keys);
    const auto behind = static_cast<int>(shape.behind);
    const auto ahead = static_cast<int>(shape.ahead);
    return side == Side::Queries
               ? Sight{queries, keys, behind, ahead, shape.segments}
               : Sight{keys, queries, ahead, behind, shape.segments + shape.key_segments};
  }

  /// The others that a row meets. There are none if `end` is not above `begin`.
  __host__ __device__ Reach reach(int batch, int row) const {
    const Range own = segments != nullptr
                          ? segments[std::int64_t{batch} * owned + std::min(row, owned - 1)]
                          : Range{0, others};
    return {std::max(row - before, static_cast<int>(own.begin)),
            std::min(row + after + 1, static_cast<int>(own.end))};
  }
  /// The whole tiles in which so many rows meet anything.
  __host__ __device__ Reach tiles(int batch, int first, int rows, int tile) const {
    const int begin = reach(batch, first).begin;
    const int end = reach(batch, std::min(first + rows, owned) - 1).end;
    return first < owned && begin < end ? Reach{begin / tile * tile, end} : Reach{0, 0};
  }
};

/// What a pass works on. The first of `own` and of `other` are q and k, in some order.
struct Job {
  AttentionCall call;
  std::array<Heads, 4> own, other;
  std::array<HeadTotal, 2> results;
  /// Null if no other pass follows.
  float* statistics = nullptr;
  /// The cotangent of the output, where a pass needs it only for its statistics.
  Heads g{};

  // These follow from the rest.
  Sight sight{};
  /// Whether every row of the operands is a whole number of aligned packs.
  bool aligned = false;
  float scale = 0, keep = 0, factor = 0;

  static __host__ __device__ std::int64_t plane_size(const AttentionShape& shape) {
    return divide_up(shape.queries, kSlabRows) * kSlabRows;
  }
};

/// The layout of a pass: how many operands it has on each side, how many statistics it reads or
/// writes, and how many products it takes for each tile.
struct Plan {
  Side side;
  int own, other, statistics, products;
  /// The largest tile for which the registers suffice, at a width of 64 and at one of 128.
  int narrow_tile, wide_tile;
};

template <class Pass, int Width>
class Sweep {
 public:
  static constexpr Side kSide = Pass::kPlan.side;
  static constexpr bool kByKey = kSide == Side::Keys;
  static constexpr int kOwn = Pass::kPlan.own;
  static constexpr int kOther = Pass::kPlan.other;
  static constexpr int kTile = Width <= 64 ? Pass::kPlan.narrow_tile : Pass::kPlan.wide_tile;
  static constexpr int kThreads = kWarps * kWarp;

  /// Shared memory has the owned rows and two stages, each a tile of every other operand. If the
  /// others are queries, their statistics come with them.
  static constexpr int kRowBytes = kPitch<Width> * sizeof(BFloat16);
  static constexpr int kStaged = kByKey ? Pass::kPlan.statistics : 0;
  static constexpr int kStageBytes = kTile * (kOther * kRowBytes + kStaged * sizeof(float));
  static constexpr int kSharedBytes = kOwn * kOwned * kRowBytes + 2 * kStageBytes;

  /// A number for each owned row and each other row of the tile.
  using Pairs = Slab<kTile>;
  using Result = Slab<Width>;
  using Pack = std::array<float, kLanes<BFloat16>>;

  /// A head's blocks are neighbours, so that the cache has what they share. Of causal attention's,
  /// those with the most to do come first.
  __device__ __forceinline__ Sweep(const Job& job, std::int64_t block) : job_(job) {
    const int blocks = (job.sight.owned + kOwned - 1) / kOwned;
    const int place = static_cast<int>(block % blocks);
    const std::int64_t heads = job.call.heads / (kByKey ? job.call.group : 1);
    batch_ = static_cast<int>(block / blocks / heads);
    head_ = static_cast<int>(block / blocks % heads);
    other_head_ = static_cast<int>(kByKey ? head_ * job.call.group : head_ / job.call.group);
    first_ = kOwned * (kByKey ? place : blocks - 1 - place) + warp() * kSlabRows;
  }

  /// Calls `body()` for each tile in which this warp meets anything. A key meets the queries of
  /// every head in its group.
  template <class Body>
  __device__ __forceinline__ void run(Body body) {
    const int block_first = first_ - warp() * kSlabRows;
    const Sight::Reach all = job_.sight.tiles(batch_, block_first, kOwned, kTile);
    const Sight::Reach mine = job_.sight.tiles(batch_, first_, kSlabRows, kTile);
    if (all.begin == all.end) return;
#pragma unroll 1
    for (int i = 0; i < kOwn; ++i) {
      fetch<kOwned>(rows_at(i * kOwned * kRowBytes), job_.own[i], head_, block_first,
                    job_.sight.owned);
    }
    const int last_head = other_head_ + (kByKey ? static_cast<int>(job_.call.group) - 1 : 0);
    int next_head = other_head_;
    int next = all.begin;
    // The first round only fetches, and the last only computes.
    while (other_head_ <= last_head) {
      if (next_head <= last_head) fetch_tile(next_head, next);
      if (at_ >= mine.begin && at_ < mine.end) body();
      ptx::cp_async_wait_all();
      __syncthreads();
      stage_ = kStageBytes - stage_;
      other_head_ = next_head;
      at_ = next;
      next += kTile;
      if (next >= all.end) {
        next = all.begin;
        ++next_head;
      }
    }
  }

  __device__ __forceinline__ const BFloat16* other(int i) const {
    return rows_at(kStages + stage_ + i * kTile * kRowBytes);
  }

  /// Adds the products of an owned operand's rows with another's.
  __device__ __forceinline__ void add_dots(Pairs& pairs, int own, int of_other) const {
    pairs.template add_dots<Width>(rows_at((own * kOwned + warp() * kSlabRows) * kRowBytes),
                                   other(of_other));
  }
  __device__ __forceinline__ Pairs dots(int own, int of_other) const {
    Pairs pairs;
    add_dots(pairs, own, of_other);
    return pairs;
  }

  /// The scores, with −inf for what is hidden. Every pass must get the same bits, since a rounding
  /// of a large score is a large factor in its weight. So no product is fused with a sum.
  __device__ __forceinline__ Pairs scores() const {
    Pairs s = dots(0, 0);
    Pairs::each([&](int r, int c) { s(r, c) = __fmul_rn(s(r, c), job_.scale); });
    const Span& mask = job_.call.mask.span;
    if (mask.data != nullptr) {
      if (mask.dtype == DType::Bool) apply_mask<bool>(s);
      if (mask.dtype == DType::BFloat16) apply_mask<BFloat16>(s);
      if (mask.dtype == DType::Float32) apply_mask<float>(s);
      if (mask.dtype == DType::Float64) apply_mask<double>(s);
    }
    const Sight& sight = job_.sight;
    if (at_ < sight.reach(batch_, first_ + kSlabRows - 1).begin ||
        at_ + kTile > sight.reach(batch_, first_).end) {
      Pairs::each([&](int r, int c) {
        const Sight::Reach reach = sight.reach(batch_, first_ + slab_row(r));
        const int column = at_ + slab_column(c);
        if (column < reach.begin || column >= reach.end) s(r, c) = kLowest<float>;
      });
    }
    return s;
  }

  /// Which of a lane's pairs dropout keeps, as bit 2 c + r. The warp draws the tile's numbers once,
  /// in runs of 16 keys of a query, and then each lane collects its own.
  __device__ __forceinline__ std::uint32_t draw() const {
    if (!job_.call.drops()) return 0;
    std::uint32_t runs = 0;
#pragma unroll 1
    for (int run = lane_index(); run < kTile; run += kWarp) {
      const int query = kByKey ? at_ + run : first_ + run % kSlabRows;
      const int key = kByKey ? first_ : at_ + run / kSlabRows * 16;
      runs |= draw_run(job_.call.first_weight(query_head(), query) + key) << run / kWarp * 16;
    }
    const auto collect = [&](int run, int wanted) {
      return shuffle(runs, wanted % kWarp) >> run / kWarp * 16;
    };
    std::uint32_t kept = 0;
    if constexpr (kByKey) {
#pragma unroll
      for (int c = 0; c < kTile / 4; ++c) {
        const std::uint32_t keys = collect(4 * c, slab_column(c)) >> slab_row(0);
        kept |= ((keys & 1U) | (keys >> 7 & 2U)) << 2 * c;
      }
    } else {
#pragma unroll
      for (int run = 0; run < kTile; run += 8) {
        const std::uint32_t keys = collect(run, run + slab_row(0)) >> slab_column(0);
        const std::uint32_t four =
            (keys & 1U) | (keys << 1 & 4U) | (keys >> 4 & 16U) | (keys >> 3 & 64U);
        kept |= four << (run / 16 * 8 + run / 8 % 2);
      }
    }
    return kept;
  }

  /// Zeroes what dropout does not keep. The factor of the rest is left to the caller.
  __device__ __forceinline__ void drop(Pairs& pairs, std::uint32_t kept) const {
    if (!job_.call.drops()) return;
    Pairs::each([&](int r, int c) {
      if ((kept >> (2 * c + r) & 1U) == 0) pairs(r, c) = 0;
    });
  }

  /// A statistic of the query in a lane's column c.
  __device__ __forceinline__ float staged(Statistic which, int c) const {
    return reinterpret_cast<const float*>(other(kOther))[which * kTile + slab_column(c)];
  }
  /// The same of the queries that it owns.
  __device__ __forceinline__ PerRow read(Statistic which) const {
    return each_lane<2>([&](int r) { return owns(r) ? plane(which, head_)[row(r)] : 0.0F; });
  }
  __device__ __forceinline__ void write(Statistic which, PerRow values) const {
    if (job_.statistics == nullptr || first_ >= job_.sight.owned || lane_index() % 4 != 0) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) plane(which, head_)[row(r)] = owns(r) ? values[r] : 0;
  }

  /// Calls `body(r, column)` for a lane's share of the packs in its rows of so many columns.
  template <class Body>
  __device__ __forceinline__ void each_pack(std::int64_t width, Body body) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (!owns(r)) continue;
#pragma unroll 1
      for (int column = lane_index() % 4 * 8; column < width; column += 32) body(r, column);
    }
  }
  __device__ __forceinline__ Pack load(const Heads& x, int r, int column) const {
    return load_pack<kLanes<BFloat16>>(
        x.span.as<BFloat16>() + x.offset(batch_, head_, row(r)) + column, x.width - column);
  }

  /// Adds a result to its total, if it has one, and shows each pack to `finish(r, column, pack)`.
  /// It passes through shared memory, which the sweep no longer needs, to be written in whole
  /// packs.
  template <class Finish>
  __device__ __forceinline__ void store(const HeadTotal& total, std::int64_t width, Result& result,
                                        Finish finish) const {
    static_assert(kOwned * kPitch<Width> * sizeof(float) <= kSharedBytes);
    float* rows =
        reinterpret_cast<float*>(ptx::shared_memory()) + warp() * kSlabRows * kPitch<Width>;
    __syncwarp();
    Result::each(
        [&](int r, int c) { rows[slab_row(r) * kPitch<Width> + slab_column(c)] = result(r, c); });
    __syncwarp();
    each_pack(width, [&](int r, int column) {
      const Pack pack =
          load_pack<kLanes<BFloat16>>(rows + slab_row(r) * kPitch<Width> + column, width - column);
      finish(r, column, pack);
      if (total.span.data == nullptr) return;
      store_total<BFloat16>(total, total.offset(batch_, head_, row(r)) + column, width - column,
                            pack);
    });
  }
  /// The same for one of the job's results, with a factor for each row.
  __device__ __forceinline__ void store(int i, Result& result, PerRow factors) const {
    result.scale(factors);
    store(job_.results[i], job_.results[i].width, result, [](int, int, const Pack&) {});
  }

 private:
  static constexpr int kStages = kOwn * kOwned * kRowBytes;

  static __device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.x / kWarp); }
  static __device__ __forceinline__ BFloat16* rows_at(int byte) {
    return reinterpret_cast<BFloat16*>(ptx::shared_memory() + byte);
  }
  __device__ __forceinline__ int row(int r) const { return first_ + slab_row(r); }
  __device__ __forceinline__ bool owns(int r) const { return row(r) < job_.sight.owned; }
  /// Heads count on from one batch to the next.
  __device__ __forceinline__ std::int64_t query_head() const {
    return batch_ * job_.call.heads + (kByKey ? other_head_ : head_);
  }
  __device__ __forceinline__ float* plane(int which, int head) const {
    const AttentionCall& call = job_.call;
    return job_.statistics +
           ((which * call.batch + batch_) * call.heads + head) * Job::plane_size(call);
  }

  /// Starts to copy so many rows of a head. Zeros stand for what lies beyond its rows or its width.
  template <int Count>
  __device__ __forceinline__ void fetch(BFloat16* to, const Heads& x, int head, int first,
                                        int rows) const {
    const BFloat16* from = x.span.as<BFloat16>() + x.offset(batch_, head, first);
    const int thread = static_cast<int>(threadIdx.x);
    if (job_.aligned) {
      constexpr int kPacks = Width / kLanes<BFloat16>;
      static_assert(kThreads % kPacks == 0 && Count * kPacks % kThreads == 0);
      const int column = thread % kPacks * kLanes<BFloat16>;
#pragma unroll
      for (int round = 0; round < Count; round += kThreads / kPacks) {
        const int i = round + thread / kPacks;
        const bool inside = first + i < rows && column < x.width;
        ptx::cp_async(to + i * kPitch<Width> + column,
                      inside ? from + i * x.row_stride + column : from, inside);
      }
      return;
    }
    static_assert(kThreads % Width == 0);
    const int column = thread % Width;
#pragma unroll 1
    for (int i = thread / Width; i < Count; i += kThreads / Width) {
      const bool inside = first + i < rows && column < x.width;
      to[i * kPitch<Width> + column] = inside ? from[i * x.row_stride + column] : BFloat16{};
    }
  }

  /// Starts to copy a tile to the stage that is not in use.
  __device__ __forceinline__ void fetch_tile(int head, int first) const {
    const int stage = kStages + kStageBytes - stage_;
#pragma unroll
    for (int i = 0; i < kOther; ++i) {
      fetch<kTile>(rows_at(stage + i * kTile * kRowBytes), job_.other[i], head, first,
                   job_.sight.others);
    }
    static_assert(kStaged * kTile <= 4 * kThreads);
    const int i = 4 * static_cast<int>(threadIdx.x);
    if (i < kStaged * kTile) {
      const bool inside = first + i % kTile < job_.sight.others;
      ptx::cp_async(reinterpret_cast<float*>(rows_at(stage + kOther * kTile * kRowBytes)) + i,
                    plane(i / kTile, head) + (inside ? first + i % kTile : 0), inside);
    }
  }

  /// A pair beyond the edge reads the nearest entry, and is hidden or ignored afterwards.
  template <class Entry>
  __device__ __forceinline__ void apply_mask(Pairs& s) const {
    const Heads& mask = job_.call.mask;
    const std::int64_t own_stride = kByKey ? mask.column_stride : mask.row_stride;
    const std::int64_t other_stride = kByKey ? mask.row_stride : mask.column_stride;
    const Entry* entries =
        mask.span.as<Entry>() + mask.offset(batch_, kByKey ? other_head_ : head_, 0);
    Pairs::each([&](int r, int c) {
      const int own = std::min(row(r), job_.sight.owned - 1);
      const int met = std::min(at_ + slab_column(c), job_.sight.others - 1);
      s(r, c) = masked(s(r, c), entries[own * own_stride + met * other_stride]);
    });
  }

  /// A bit for each of 16 weights in a row, which is set if the recipe keeps it.
  __device__ __forceinline__ std::uint32_t draw_run(std::int64_t first) const {
    const int skipped = static_cast<int>(first & 3);
    std::uint32_t bits = 0;
#pragma unroll 1
    for (int i = 0; i < 16 + skipped; i += 4) {
      const Quad<std::uint32_t> words = philox(job_.call.dropout.key, (first + i) >> 2);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        bits |= (unit_interval<float>(words.at[k]) < job_.keep ? 1U : 0U) << (i + k);
      }
    }
    return bits >> skipped & 0xffffU;
  }

  const Job& job_;
  int batch_, head_;
  /// The warp's first row.
  int first_;
  /// The tile that is worked on: its head, its first row, and its stage's place.
  int other_head_;
  int at_ = -1;
  int stage_ = 0;
};

/// The kernel of a pass.
template <class Pass, int Width>
struct Sweeping {
  static constexpr int kMostThreads = Sweep<Pass, Width>::kThreads;
  static constexpr int kSharedBytes = Sweep<Pass, Width>::kSharedBytes;
  Job job;

  __device__ __forceinline__ void operator()(std::int64_t block) const {
    Sweep<Pass, Width> sweep(job, block);
    Pass::run(job, sweep);
  }
};

}  // namespace shardgrad::detail::cuda::sweeps
