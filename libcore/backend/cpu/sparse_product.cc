// The product whose left factor is mostly zeros, as what passes a ReLU is in either direction.
//
// oneDNN has no such kernel. A row of the result is a sum of rows of the right factor, one for each
// value that is not zero. Every multiply-add thus loads a vector, and so the right factor is cut
// into panels that fit the first-level cache.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/kernels.h"
#include "tensor/buffer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/sparse_product.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/loop.h"

HWY_BEFORE_NAMESPACE();
namespace flotilla::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kVectors = 9;     // The most in a row of a panel, which is a sum in registers.
constexpr size_t kMostDepth = 64;  // The rows of a panel.
constexpr size_t kMostRows = 512;  // Of the left factor, and its columns, at a time.
constexpr size_t kMostInner = 512;

using Floats = hn::CappedTag<float, 16>;

// Each sum runs through its terms in order, so the depth does not change the result.
HWY_INLINE size_t panel_depth() {
  static const bool is_roomy = ::sysconf(_SC_LEVEL1_DCACHE_SIZE) >= 48 << 10;
  return is_roomy || hn::Lanes(Floats()) < 16 ? kMostDepth : kMostDepth * 3 / 4;
}

// The values of the left factor that are not zero: for each panel, row after row.
struct Entries {
  Buffer<float> values;
  Buffer<uint32_t> depths;  // The row of the panel that each value multiplies.
  Buffer<uint32_t> starts;
};

// Writes `from` transposed.
HWY_INLINE void transpose(ConstMatrix from, float* to, size_t stride) {
  size_t rows = 0;
  size_t columns = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> d;
  const hn::Repartition<uint64_t, decltype(d)> pairs;
  rows = from.rows / 4 * 4;
  columns = from.columns / 4 * 4;
  for (size_t r = 0; r < rows; r += 4) {
    for (size_t c = 0; c < columns; c += 4) {
      const auto load = [&](size_t i) HWY_ATTR { return hn::LoadU(d, from.row(r + i) + c); };
      const auto store = [&](size_t i, auto upper, auto lower) HWY_ATTR {
        const auto x = hn::BitCast(pairs, upper);
        const auto y = hn::BitCast(pairs, lower);
        float* at = to + (c + i) * stride + r;
        hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, x, y)), d, at);
        hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, x, y)), d, at + stride);
      };
      const auto v0 = load(0);
      const auto v1 = load(1);
      const auto v2 = load(2);
      const auto v3 = load(3);
      store(0, hn::InterleaveLower(d, v0, v1), hn::InterleaveLower(d, v2, v3));
      store(2, hn::InterleaveUpper(d, v0, v1), hn::InterleaveUpper(d, v2, v3));
    }
  }
#endif
  for (size_t r = 0; r < from.rows; ++r) {
    for (size_t c = r < rows ? columns : 0; c < from.columns; ++c)
      to[c * stride + r] = from.row(r)[c];
  }
}

// For each set of eight lanes, as bits, the numbers of those lanes.
constexpr auto kLaneNumbers = [] {
  std::array<std::array<uint8_t, 8>, 256> numbers{};
  for (size_t set = 0; set < numbers.size(); ++set) {
    for (size_t lane = 0, count = 0; lane < 8; ++lane) {
      if ((set >> lane & 1) != 0) numbers[set][count++] = static_cast<uint8_t>(lane);
    }
  }
  return numbers;
}();

// Where the CPU has no instruction for it, Highway's `Compress` copies a table on every call.
template <class Mask>
HWY_INLINE auto kept_lanes(Mask kept) {
  const hn::RebindToUnsigned<Floats> words;
  if constexpr (hn::MaxLanes(Floats()) > 8) {
    return hn::Compress(hn::Iota(words, 0), hn::RebindMask(words, kept));
  } else {
    std::array<uint8_t, 8> set;
    hn::StoreMaskBits(Floats(), kept, set.data());
    const hn::Rebind<uint8_t, Floats> bytes;
    return hn::PromoteTo(words, hn::LoadU(bytes, kLaneNumbers[set[0]].data()));
  }
}

HWY_INLINE size_t append_nonzeros(const float* row, size_t size, Entries& entries, size_t end) {
  const Floats d;
  const hn::RebindToUnsigned<Floats> words;
  float* values = entries.values.data();
  uint32_t* depths = entries.depths.data();
  size_t i = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, row + i);
    const auto kept = hn::Not(x == hn::Zero(d));
    const auto lanes = kept_lanes(kept);
    hn::StoreU(hn::TableLookupLanes(x, hn::IndicesFromVec(d, lanes)), d, values + end);
    hn::StoreU(lanes + hn::Set(words, static_cast<uint32_t>(i)), words, depths + end);
    end += hn::CountTrue(d, kept);
  }
  for (; i < size; ++i) {
    values[end] = row[i];
    depths[end] = static_cast<uint32_t>(i);
    end += row[i] != 0 ? 1 : 0;
  }
  return end;
}

// The part of a factor that starts at a row and a column, both as if it were not transposed.
HWY_INLINE ConstMatrix part(ConstMatrix whole, bool transposed, size_t row, size_t rows,
                            size_t column, size_t columns) {
  if (transposed) return {whole.row(column) + row, columns, rows, whole.stride};
  return {whole.row(row) + column, rows, columns, whole.stride};
}

HWY_FLATTEN void find_entries(ConstMatrix a, bool transposed, Entries& entries) {
  constexpr size_t kTurned = 64;
  const size_t stride = panel_depth();
  const auto [rows, inner] =
      transposed ? std::pair(a.columns, a.rows) : std::pair(a.rows, a.columns);
  entries.values.reset(rows * inner + hn::Lanes(Floats()));
  entries.depths.reset(entries.values.size());
  entries.starts.reset(rows * ((inner + stride - 1) / stride) + 1);
  HWY_ALIGN std::array<float, kTurned * kMostDepth> room;
  float* turned = room.data();
  uint32_t* start = entries.starts.data();
  size_t end = *start = 0;
  for (size_t k = 0; k < inner; k += stride) {
    const size_t depth = std::min(stride, inner - k);
    for (size_t first = 0; first < rows; first += kTurned) {
      const size_t count = std::min(kTurned, rows - first);
      ConstMatrix block = part(a, transposed, first, count, k, depth);
      if (transposed) {
        transpose(block, turned, stride);
        block = {turned, count, depth, stride};
      }
      for (size_t r = 0; r < count; ++r) {
        end = append_nonzeros(block.row(r), depth, entries, end);
        *++start = static_cast<uint32_t>(end);
      }
    }
  }
}

struct Pass {
  const Entries& entries;
  const uint32_t* starts;
  const float* panel;
  Matrix sums;  // Its rows are whole vectors.
  bool accumulates;
};

template <size_t... kIndex>
HWY_NOINLINE HWY_FLATTEN void add_panel(const Pass pass,
                                        std::index_sequence<kIndex...> /*vectors*/) {
  const Floats d;
  const size_t lanes = hn::Lanes(d);
  const float* values = pass.entries.values.data();
  const uint32_t* depths = pass.entries.depths.data();
  const float* panel = pass.panel;
  for (size_t r = 0; r < pass.sums.rows; ++r) {
    float* row = pass.sums.row(r);
    const float* later = pass.sums.row(std::min(r + 2, pass.sums.rows - 1));
    (__builtin_prefetch(later + kIndex * lanes), ...);
    const size_t first = pass.starts[r];
    const size_t end = pass.starts[r + 1];
    const auto add = [&](auto... sum) HWY_ATTR {
      for (size_t i = first; i < end; ++i) {
        const auto value = hn::Set(d, values[i]);
        const float* from = panel + depths[i] * sizeof...(kIndex) * lanes;
        ((sum = hn::MulAdd(value, hn::Load(d, from + kIndex * lanes), sum)), ...);
      }
      (hn::StoreU(sum, d, row + kIndex * lanes), ...);
    };
    if (!pass.accumulates) {
      add((static_cast<void>(kIndex), hn::Zero(d))...);
    } else if (first < end) {
      add(hn::LoadU(d, row + kIndex * lanes)...);
    }
  }
}

template <size_t kCount = kVectors>
HWY_INLINE void add_panel(const Pass& pass, size_t vectors) {
  if constexpr (kCount > 1) {
    if (vectors < kCount) return add_panel<kCount - 1>(pass, vectors);
  }
  add_panel(pass, std::make_index_sequence<kCount>());
}

HWY_INLINE void copy_rows(ConstMatrix from, float* to, size_t stride) {
  for (size_t r = 0; r < from.rows; ++r) {
    for_vectors(from.columns, [&](auto d, size_t i) HWY_ATTR {
      hn::StoreU(hn::LoadU(d, from.row(r) + i), d, to + r * stride + i);
    });
  }
}

HWY_FLATTEN void multiply(const Entries& entries, ConstMatrix b, bool transposed, Matrix out,
                          bool accumulates) {
  thread_local Buffer<float> spare;
  const size_t stride = panel_depth();
  const size_t lanes = hn::Lanes(Floats());
  const size_t inner = transposed ? b.columns : b.rows;
  const size_t vectors = (out.columns + lanes - 1) / lanes;
  const size_t panels = (vectors + kVectors - 1) / kVectors;
  HWY_ALIGN std::array<float, kMostDepth * kVectors * hn::MaxLanes(Floats())> room;
  float* panel = room.data();
  for (size_t p = 0; p < panels; ++p) {
    const size_t column = vectors * p / panels * lanes;
    const size_t width = vectors * (p + 1) / panels * lanes - column;
    const Matrix own = out.slice(column, std::min(width, out.columns - column));
    Matrix sums = own;
    if (own.columns < width) {
      room.fill(0);
      spare.reset(out.rows * width);
      sums = {spare.data(), out.rows, own.columns, width};
      if (accumulates) copy_rows(own, sums.data, width);
    }
    for (size_t k = 0; k < inner; k += stride) {
      const ConstMatrix block =
          part(b, transposed, k, std::min(stride, inner - k), column, own.columns);
      transposed ? transpose(block, panel, width) : copy_rows(block, panel, width);
      add_panel({entries, entries.starts.data() + k / stride * out.rows, panel, sums,
                 accumulates || k > 0},
                width / lanes);
    }
    if (own.columns < width) copy_rows(sums, own.data, own.stride);
  }
}

}  // namespace

void sparse_product(const Product& p) {
  thread_local Entries entries;
  const size_t inner = p.transpose_a ? p.a.rows : p.a.columns;
  for (size_t row = 0; row < p.out.rows; row += kMostRows) {
    const size_t rows = std::min(kMostRows, p.out.rows - row);
    for (size_t k = 0; k < inner; k += kMostInner) {
      const size_t depth = std::min(kMostInner, inner - k);
      find_entries(part(p.a, p.transpose_a, row, rows, k, depth), p.transpose_a, entries);
      multiply(entries, part(p.b, p.transpose_b, k, depth, 0, p.out.columns), p.transpose_b,
               {p.out.row(row), rows, p.out.columns, p.out.stride}, p.accumulate || k > 0);
    }
  }
}

}  // namespace flotilla::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flotilla::backend::cpu {

HWY_EXPORT(sparse_product);
void sparse_product(const Product& product) {
  HWY_DYNAMIC_DISPATCH(sparse_product)(product);
}

}  // namespace flotilla::backend::cpu
#endif
