// The Highway kernels of the forward and backward passes.
#include <algorithm>

#include "backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/layers.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/loop.h"

// After the loop, which brings the rest of Highway.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace flotilla::backend::cpu::HWY_NAMESPACE {

HWY_INLINE void add_run(const float* from, float* out, size_t count) {
  for_vectors(count, [&](auto d, size_t i) HWY_ATTR {
    hn::StoreU(hn::LoadU(d, out + i) + hn::LoadU(d, from + i), d, out + i);
  });
}

HWY_FLATTEN void add(ConstMatrix from, Matrix out) {
  for (size_t r = 0; r < out.rows; ++r) add_run(from.row(r), out.row(r), out.columns);
}

HWY_FLATTEN void add_rows(std::span<const RowPair> rows, size_t width) {
  for (const RowPair& row : rows) add_run(row.source, row.target, width);
}

HWY_FLATTEN bool all_finite(std::span<const float> values) {
  bool finite = true;
  for_vectors(values.size(), [&](auto d, size_t i) HWY_ATTR {
    finite &= hn::AllTrue(d, hn::IsFinite(hn::LoadU(d, values.data() + i)));
  });
  return finite;
}

// A NaN stays a NaN in all of them, so that a run that diverges is noticed.
template <class D, class V>
HWY_INLINE V activated(D d, Activation activation, V x) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kRelu) return hn::IfThenZeroElse(x < hn::Zero(d), x);
  const V one = hn::Set(d, 1.0F);
  const V bounded = hn::Min(hn::Max(x, hn::Set(d, -80.0F)), hn::Set(d, 80.0F));
  const V y = activation == Activation::kTanh ? hn::CallTanh(d, bounded)
                                              : one / (one + hn::CallExp(d, hn::Neg(bounded)));
  return hn::IfThenElse(hn::IsNaN(x), x, y);
}

HWY_FLATTEN void activate(Activation activation, const float* bias, Matrix y) {
  for (size_t r = 0; r < y.rows; ++r) {
    float* row = y.row(r);
    for_vectors(y.columns, [&](auto d, size_t i) HWY_ATTR {
      auto x = hn::LoadU(d, row + i);
      if (bias != nullptr) x = x + hn::LoadU(d, bias + i);
      hn::StoreU(activated(d, activation, x), d, row + i);
    });
  }
}

HWY_FLATTEN void activate_backward(Activation activation, ConstMatrix y, Matrix dy, float* d_bias) {
  if (activation == Activation::kNone && d_bias == nullptr) return;
  if (activation == Activation::kNone) y = dy;
  if (d_bias != nullptr) std::fill_n(d_bias, y.columns, 0.0F);
  for (size_t r = 0; r < y.rows; ++r) {
    const float* outputs = y.row(r);
    float* gradients = dy.row(r);
    for_vectors(y.columns, [&](auto d, size_t i) HWY_ATTR {
      const auto one = hn::Set(d, 1.0F);
      const auto out = hn::LoadU(d, outputs + i);
      auto g = hn::LoadU(d, gradients + i);
      if (activation == Activation::kRelu) g = hn::IfThenElseZero(out > hn::Zero(d), g);
      if (activation == Activation::kSigmoid) g = g * out * (one - out);
      if (activation == Activation::kTanh) g = g * (one - out * out);
      hn::StoreU(g, d, gradients + i);
      if (d_bias != nullptr) hn::StoreU(hn::LoadU(d, d_bias + i) + g, d, d_bias + i);
    });
  }
}

// Calls `visit(item, where its row's part starts, the column of its field)` for the lookup's items.
// Their examples count from the lookup's first.
template <class Visit>
HWY_INLINE void for_items(const Lookup& lookup, size_t examples, const Visit& visit) {
  const Cells& cells = lookup.cells;
  const uint32_t* places = cells.places + cells.examples * lookup.stride;
  const std::span items(cells.items, cells.item_count);
  const auto start = std::ranges::lower_bound(items, cells.first, {}, &Item::example);
  for (auto i = static_cast<size_t>(start - items.begin()); i < items.size(); ++i) {
    Item item = items[i];
    item.example -= static_cast<uint32_t>(cells.first);
    if (item.example >= examples) return;
    const uint32_t field = lookup.field_of_column[item.column];
    if (field != Lookup::kNoField)
      visit(item, size_t{places[i]} + lookup.fields[field].offset,
            lookup.summed ? 0 : field * lookup.dim);
  }
}

HWY_INLINE void add_scaled(const float* from, float factor, float* out, size_t count) {
  for_vectors(count, [&](auto d, size_t i) HWY_ATTR {
    hn::StoreU(hn::LoadU(d, out + i) + hn::Set(d, factor) * hn::LoadU(d, from + i), d, out + i);
  });
}

HWY_FLATTEN void gather(const Lookup& shared, const float* rows, Matrix out) {
  const Lookup lookup = shared;
  for (size_t r = 0; r < out.rows; ++r) {
    const uint32_t* places = lookup.cells.places + (lookup.cells.first + r) * lookup.stride;
    float* to = out.row(r);
    for_vectors(lookup.dim, [&](auto d, size_t i) HWY_ATTR {
      auto sum = hn::Zero(d);
      for (size_t f = 0; f < lookup.fields.size(); ++f) {
        const Lookup::Field field = lookup.fields[f];
        const auto value = hn::LoadU(d, rows + places[field.column] + field.offset + i);
        sum = sum + value;
        if (!lookup.summed) hn::StoreU(value, d, to + f * lookup.dim + i);
      }
      if (lookup.summed) hn::StoreU(sum, d, to + i);
    });
  }
  for_items(lookup, out.rows, [&](Item item, size_t place, size_t column) HWY_ATTR {
    add_scaled(rows + place, item.weight, out.row(item.example) + column, lookup.dim);
  });
}

HWY_FLATTEN void scatter(const Lookup& shared, ConstMatrix d_out, float* d_rows) {
  const Lookup lookup = shared;
  for (size_t r = 0; r < d_out.rows; ++r) {
    const uint32_t* places = lookup.cells.places + (lookup.cells.first + r) * lookup.stride;
    const float* from = d_out.row(r);
    const size_t step = lookup.summed ? 0 : lookup.dim;
    for_vectors(lookup.dim, [&](auto d, size_t i) HWY_ATTR {
      for (size_t f = 0; f < lookup.fields.size(); ++f) {
        float* to = d_rows + places[lookup.fields[f].column] + lookup.fields[f].offset + i;
        hn::StoreU(hn::LoadU(d, to) + hn::LoadU(d, from + f * step + i), d, to);
      }
    });
  }
  for_items(lookup, d_out.rows, [&](Item item, size_t place, size_t column) HWY_ATTR {
    add_scaled(d_out.row(item.example) + column, item.weight, d_rows + place, lookup.dim);
  });
}

// Each field is multiplied by the sum of the fields before it. Unlike the textbook's difference of
// squares, that loses nothing to cancellation.
HWY_FLATTEN void pair_products(ConstMatrix x, size_t dim, Matrix out) {
  for (size_t r = 0; r < x.rows; ++r) {
    float total = 0;
    for_vectors(dim, [&](auto d, size_t i) HWY_ATTR {
      auto sum = hn::Zero(d);
      auto pairs = hn::Zero(d);
      for (size_t at = i; at < x.columns; at += dim) {
        const auto value = hn::LoadU(d, x.row(r) + at);
        pairs = hn::MulAdd(sum, value, pairs);
        sum = sum + value;
      }
      if (out.columns > 1) hn::StoreU(pairs, d, out.row(r) + i);
      total += hn::GetLane(hn::SumOfLanes(d, pairs));
    });
    if (out.columns == 1) *out.row(r) = total;
  }
}

HWY_FLATTEN void pair_products_backward(ConstMatrix x, size_t dim, ConstMatrix d_out, Matrix dx) {
  for (size_t r = 0; r < x.rows; ++r) {
    const float* values = x.row(r);
    float* gradients = dx.row(r);
    for_vectors(dim, [&](auto d, size_t i) HWY_ATTR {
      const auto g = d_out.columns > 1 ? hn::LoadU(d, d_out.row(r) + i) : hn::Set(d, *d_out.row(r));
      auto sum = hn::Zero(d);
      for (size_t at = i; at < x.columns; at += dim) sum = sum + hn::LoadU(d, values + at);
      for (size_t at = i; at < x.columns; at += dim) {
        const auto others = sum - hn::LoadU(d, values + at);
        hn::StoreU(hn::MulAdd(g, others, hn::LoadU(d, gradients + at)), d, gradients + at);
      }
    });
  }
}

}  // namespace flotilla::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flotilla::backend::cpu {

HWY_EXPORT(add);
void add(ConstMatrix from, Matrix out) {
  HWY_DYNAMIC_DISPATCH(add)(from, out);
}

HWY_EXPORT(add_rows);
void add_rows(std::span<const RowPair> rows, size_t width) {
  HWY_DYNAMIC_DISPATCH(add_rows)(rows, width);
}

HWY_EXPORT(all_finite);
bool all_finite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(all_finite)(values);
}

HWY_EXPORT(activate);
void activate(Activation activation, const float* bias, Matrix y) {
  HWY_DYNAMIC_DISPATCH(activate)(activation, bias, y);
}

HWY_EXPORT(activate_backward);
void activate_backward(Activation activation, ConstMatrix y, Matrix dy, float* d_bias) {
  HWY_DYNAMIC_DISPATCH(activate_backward)(activation, y, dy, d_bias);
}

HWY_EXPORT(gather);
void gather(const Lookup& lookup, const float* rows, Matrix out) {
  HWY_DYNAMIC_DISPATCH(gather)(lookup, rows, out);
}

HWY_EXPORT(scatter);
void scatter(const Lookup& lookup, ConstMatrix d_out, float* d_rows) {
  HWY_DYNAMIC_DISPATCH(scatter)(lookup, d_out, d_rows);
}

HWY_EXPORT(pair_products);
void pair_products(ConstMatrix x, size_t dim, Matrix out) {
  HWY_DYNAMIC_DISPATCH(pair_products)(x, dim, out);
}

HWY_EXPORT(pair_products_backward);
void pair_products_backward(ConstMatrix x, size_t dim, ConstMatrix d_out, Matrix dx) {
  HWY_DYNAMIC_DISPATCH(pair_products_backward)(x, dim, d_out, dx);
}

}  // namespace flotilla::backend::cpu
#endif
