// Runs a formula a tile at a time, so that its intermediate values stay in the first-level cache.
#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/formula.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/loop.h"

// After the loop, which brings the rest of Highway.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace flotilla::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kTile = 256;

using Floats = hn::CappedTag<float, 16>;

// Arithmetic runs on whole vectors, so a value's result does not depend on its place.
class Machine {
 public:
  Machine(const Formula& formula, const Operands& operands)
      : formula_(formula), operands_(operands) {}

  // For the places [block, block + size) of the period, or for as many whole periods.
  void run_block(size_t block, size_t size) {
    const Operands& o = operands_;
    const size_t count = formula_.code.size();
    for (size_t i = 0; i < count; ++i) {
      results_[i] = room(i);
      if (formula_.code[i].code == Code::kSum) std::fill_n(room(i), size, 0.0F);
    }
    for (size_t i = 0; i < formula_.fixed; ++i) perform(i, 0, block, size);
    for (size_t row = 0; row < o.rows; ++row) {
      for (size_t column = block; column < o.columns; column += std::max(o.period, size)) {
        for (size_t i = formula_.fixed; i < count; ++i)
          perform(i, row, column, std::min(size, o.columns - column));
      }
    }
    for (size_t i = formula_.fixed; i < count; ++i) {
      float* totals = o.targets[formula_.code[i].operand].data;
      if (formula_.code[i].code != Code::kSum || totals == nullptr) continue;
      for (size_t at = o.period; at < size; ++at) room(i)[at % o.period] += room(i)[at];
      std::copy_n(room(i), std::min(size, o.period), totals + block);
    }
  }

 private:
  HWY_INLINE float* room(size_t instruction) { return &rooms_[instruction * kTile]; }
  HWY_INLINE static size_t whole(size_t size) {
    return (size + hn::Lanes(Floats()) - 1) / hn::Lanes(Floats()) * hn::Lanes(Floats());
  }

  // Memory would otherwise rest while a tile's other instructions run.
  HWY_INLINE static void fetch_ahead(const float* values, size_t size) {
    for (size_t i = 0; i < size; i += 16) __builtin_prefetch(values + 2 * kTile + i);
  }

  HWY_INLINE void load(size_t number, size_t row, size_t column, size_t size) {
    const Instruction own = formula_.code[number];
    const Operands::Source source = operands_.sources[own.operand];
    float* out = room(number);
    results_[number] = out;
    if (own.code == Code::kMatrix) {
      const float* from = source.data + row * source.stride + column;
      fetch_ahead(from, size);
      if (size == whole(size)) {
        results_[number] = from;
        return;
      }
      hn::Store(hn::Zero(Floats()), Floats(), out + whole(size) - hn::Lanes(Floats()));
      std::copy_n(from, size, out);
    } else if (own.code == Code::kNoise) {
      const uint32_t key = operands_.keys[row];
      const auto first = static_cast<uint32_t>(column);
      const auto count = static_cast<uint32_t>(whole(size));
#pragma omp simd
      for (uint32_t i = 0; i < count; ++i) out[i] = noise(key, own.constant, first + i);
    } else if (own.code == Code::kVector) {
      for (size_t i = 0, at = column; i < whole(size);
           ++i, at = at + 1 < operands_.period ? at + 1 : 0)
        out[i] = source.data[at];
    } else {
      std::fill_n(out, whole(size), own.code == Code::kScalar ? operands_.scalar : own.constant);
    }
  }

  HWY_INLINE void store(size_t number, size_t row, size_t column, size_t size) {
    const Instruction own = formula_.code[number];
    const Operands::Target target = operands_.targets[own.operand];
    if (target.data == nullptr) return;
    const float* from = results_[own.a];
    const bool sums = own.code == Code::kSum;
    float* to = sums ? room(number) : target.data + row * target.stride + column;
    if (!sums) fetch_ahead(to, size);
    if (sums || target.adds) {
      for_vectors(size, [&](auto d, size_t i) HWY_ATTR {
        hn::StoreU(hn::LoadU(d, to + i) + hn::LoadU(d, from + i), d, to + i);
      });
    } else {
      for_vectors(
          size, [&](auto d, size_t i) HWY_ATTR { hn::StoreU(hn::LoadU(d, from + i), d, to + i); });
    }
  }

  // A NaN stays a NaN, so that a run that diverges is noticed.
  HWY_FLATTEN void perform(size_t number, size_t row, size_t column, size_t size) {
    const Instruction own = formula_.code[number];
    if (own.code <= Code::kNoise) return load(number, row, column, size);
    if (own.code >= Code::kStore) return store(number, row, column, size);
    const Floats d;
    using V = hn::Vec<Floats>;
    const float* a = results_[own.a];
    const float* b = results_[own.b];
    float* out = room(number);
    const auto each = [&](const auto& function) HWY_ATTR {
#pragma GCC unroll 4
      for (size_t i = 0; i < size; i += hn::Lanes(d))
        hn::Store(function(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, out + i);
    };
    const auto bounded = [&](const auto& function) HWY_ATTR {
      each([&](V x, V /*unused*/) HWY_ATTR {
        const V within = hn::Min(hn::Max(x, hn::Set(d, -80.0F)), hn::Set(d, 80.0F));
        return hn::IfThenElse(hn::IsNaN(x), x, function(within));
      });
    };
    const V one = hn::Set(d, 1.0F);
    switch (own.code) {
      case Code::kAdd:
        return each([](V x, V y) HWY_ATTR { return x + y; });
      case Code::kSubtract:
        return each([](V x, V y) HWY_ATTR { return x - y; });
      case Code::kMultiply:
        return each([](V x, V y) HWY_ATTR { return x * y; });
      case Code::kDivide:
        return each([](V x, V y) HWY_ATTR { return x / y; });
      case Code::kGate:
        return each([&](V x, V y) HWY_ATTR { return hn::IfThenElseZero(x > hn::Zero(d), y); });
      case Code::kRelu:
        return each([&](V x, V /*unused*/)
                        HWY_ATTR { return hn::IfThenZeroElse(x < hn::Zero(d), x); });
      case Code::kSigmoid:
        return bounded([&](V x) HWY_ATTR { return one / (one + hn::Exp(d, hn::Neg(x))); });
      case Code::kTanh:
        return bounded([&](V x) HWY_ATTR { return hn::Tanh(d, x); });
      case Code::kExp:
        return bounded([&](V x) HWY_ATTR { return hn::Exp(d, x); });
      case Code::kLog:
        return each([&](V x, V /*unused*/) HWY_ATTR { return hn::Log(d, x); });
      default:
        return each([](V x, V /*unused*/) HWY_ATTR { return hn::Sqrt(x); });
    }
  }

  const Formula& formula_;
  const Operands& operands_;
  std::array<const float*, kMostInstructions> results_;
  HWY_ALIGN std::array<float, kMostInstructions * kTile> rooms_;
};

}  // namespace

// Rows that have no gaps are taken as one.
void evaluate(const Formula& formula, const Operands& given) {
  Operands o = given;
  const auto is_whole = [&](const auto& each) {
    return each.stride == 0 || each.stride == o.columns;
  };
  if (!formula.draws && std::ranges::all_of(o.sources, is_whole) &&
      std::ranges::all_of(o.targets, is_whole))
    o.columns *= std::exchange(o.rows, 1);
  if (o.columns == 0) return;
  Machine machine(formula, o);
  if (o.period <= kTile)
    return machine.run_block(0, std::min(o.columns, kTile / o.period * o.period));
  for (size_t block = 0; block < o.period; block += kTile)
    machine.run_block(block, std::min(kTile, o.period - block));
}

}  // namespace flotilla::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flotilla::backend::cpu {

HWY_EXPORT(evaluate);
void evaluate(const Formula& formula, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(evaluate)(formula, operands);
}

}  // namespace flotilla::backend::cpu
#endif
