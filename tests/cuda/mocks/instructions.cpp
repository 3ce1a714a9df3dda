// The layouts are those of the PTX manual's sections on `ldmatrix`, and on the fragments of
// `mma.m16n8k16` with a floating-point type. They place a lane by its group, lane / 4, and by its
// place in that group, lane % 4.

#include "instructions.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "grid.h"
#include "machine.h"
#include "shardgrad/runtime/numbers/bfloat16.h"

namespace mocks {
namespace {

constexpr std::size_t kRowBytes = 16;

template <class Operands>
Operands& operands_of(const std::array<void*, kWarp>& lanes, unsigned lane) {
  return *static_cast<Operands*>(lanes[lane]);
}

bool is_aligned(const void* row) { return reinterpret_cast<std::uintptr_t>(row) % kRowBytes == 0; }

void check_shared(const void* row) {
  const std::span<std::byte> memory = block_memory();
  if (row < memory.data() ||
      static_cast<const std::byte*>(row) + kRowBytes > memory.data() + memory.size()) {
    crash("an address is outside the block's shared memory");
  }
  if (!is_aligned(row)) crash("an address in shared memory is misaligned");
}

struct Shuffle {
  std::uint64_t offered;
  unsigned source;
  std::uint64_t taken = 0;

  static void run(const std::array<void*, kWarp>& lanes) {
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      auto& own = operands_of<Shuffle>(lanes, lane);
      own.taken = operands_of<Shuffle>(lanes, own.source).offered;
    }
  }
};

template <bool Transposed>
struct LoadMatrices {
  const void* row;
  std::array<std::uint32_t, 4> loaded{};

  static void run(const std::array<void*, kWarp>& lanes) {
    std::array<std::array<std::uint16_t, 8>, kWarp> rows;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      const void* from = operands_of<LoadMatrices>(lanes, lane).row;
      check_shared(from);
      std::memcpy(&rows[lane], from, kRowBytes);
    }
    for (unsigned lane = 0; lane < kWarp; ++lane) {
#pragma GCC unroll 4
      for (unsigned matrix = 0; matrix < 4; ++matrix) {
        const auto element = [&](unsigned i) -> std::uint32_t {
          return Transposed ? rows[8 * matrix + i][lane / 4] : rows[8 * matrix + lane / 4][i];
        };
        operands_of<LoadMatrices>(lanes, lane).loaded[matrix] =
            element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
      }
    }
  }

  static std::array<std::uint32_t, 4> of(const void* row) {
    LoadMatrices operands{row};
    join_warp(run, &operands);
    return operands.loaded;
  }
};

struct Multiply {
  std::array<float, 4>& c;
  const std::array<std::uint32_t, 4>& a;
  std::array<std::uint32_t, 2> b;

  static void run(const std::array<void*, kWarp>& lanes) {
    using Four [[gnu::vector_size(16)]] = float;
    const auto low = [](std::uint32_t pair) { return std::bit_cast<float>(pair << 16); };
    const auto high = [](std::uint32_t pair) { return std::bit_cast<float>(pair & 0xffff0000U); };
    std::array<std::array<float, 16>, 16> left;
    alignas(Four) std::array<std::array<float, 8>, 16> right;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      const auto& own = operands_of<Multiply>(lanes, lane);
      const unsigned group = lane / 4;
      const unsigned k = lane % 4 * 2;
#pragma GCC unroll 4
      for (unsigned i = 0; i < 4; ++i) {
        left[group + i % 2 * 8][k + i / 2 * 8] = low(own.a[i]);
        left[group + i % 2 * 8][k + i / 2 * 8 + 1] = high(own.a[i]);
      }
#pragma GCC unroll 2
      for (unsigned i = 0; i < 2; ++i) {
        right[k + 8 * i][group] = low(own.b[i]);
        right[k + 8 * i + 1][group] = high(own.b[i]);
      }
    }
    for (unsigned row = 0; row < 16; ++row) {
      Four front{}, back{};
#pragma GCC unroll 16
      for (unsigned k = 0; k < 16; ++k) {
        Four part;
        std::memcpy(&part, &right[k][0], sizeof part);
        front += left[row][k] * part;
        std::memcpy(&part, &right[k][4], sizeof part);
        back += left[row][k] * part;
      }
#pragma GCC unroll 8
      for (unsigned column = 0; column < 8; ++column) {
        operands_of<Multiply>(lanes, row % 8 * 4 + column / 2).c[row / 8 * 2 + column % 2] +=
            column < 4 ? front[column % 4] : back[column % 4];
      }
    }
  }
};

}  // namespace

std::uint64_t shuffle(unsigned mask, std::uint64_t value, int source) {
  if (mask != 0xffffffffU) crash("a shuffle among some lanes is not emulated");
  Shuffle operands{value, static_cast<unsigned>(source) % kWarp};
  join_warp(Shuffle::run, &operands);
  return operands.taken;
}

}  // namespace mocks

namespace ptx {

std::byte* shared_memory() { return mocks::block_memory().data(); }

void mma(std::array<float, 4>& c, const std::array<std::uint32_t, 4>& a, std::uint32_t b0,
         std::uint32_t b1) {
  mocks::Multiply operands{c, a, {b0, b1}};
  mocks::join_warp(mocks::Multiply::run, &operands);
}

std::array<std::uint32_t, 4> ldmatrix(const void* row, bool transposed) {
  return transposed ? mocks::LoadMatrices<true>::of(row) : mocks::LoadMatrices<false>::of(row);
}

void cp_async(void* to, const void* from, bool reads) {
  mocks::check_shared(to);
  if (!mocks::is_aligned(from)) mocks::crash("the source of a cp.async is misaligned");
  std::memset(to, 0xff, mocks::kRowBytes);
  mocks::pending_copies().push_back({to, reads ? from : nullptr});
}

void cp_async_wait_all() {
  static constexpr std::array<std::byte, mocks::kRowBytes> kZeros{};
  for (const auto& [to, from] : mocks::pending_copies()) {
    std::memcpy(to, from != nullptr ? from : kZeros.data(), mocks::kRowBytes);
  }
  mocks::pending_copies().clear();
}

std::uint32_t cvt_bf16x2(float low, float high) {
  using shardgrad::detail::BFloat16;
  return BFloat16(low).bits | std::uint32_t{BFloat16(high).bits} << 16;
}

float ex2(float power) { return power < -126 ? 0 : std::exp2(power); }

}  // namespace ptx
