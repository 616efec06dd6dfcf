// From Arrow's arrays to cells.
#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/util/float16.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "input/arrow/parts.h"

namespace flotilla::input::apache {
namespace {

using Target = ColumnFile::Target;
using arrow::Type;

// `make(array, index)` gives the cell of a value that is not null.
template <class Array, class Make>
bool fill_with(const arrow::Array& any, const Target& target, const Make& make) {
  const auto& array = static_cast<const Array&>(any);
  const bool has_nulls = array.null_count() != 0;
  for (size_t i = 0; i < target.count; ++i) {
    const auto index = static_cast<int64_t>(target.first + i);
    target.cells[i * target.stride] =
        has_nulls && array.IsNull(index) ? Cell() : make(array, index);
  }
  return true;
}

Cell kept_text(std::string_view text, const Target& target) {
  auto* copy = static_cast<char*>(target.memory->allocate(text.size() + 1, 1));
  return Cell::of_text({copy, text.copy(copy, text.size())});
}

// Of the values [first, end) of the array that holds a column's items.
std::span<Cell> make_items(const arrow::Array& values, int64_t first, int64_t end,
                           const Target& target, bool& is_known) {
  const auto count = static_cast<size_t>(end - first);
  auto* items =
      static_cast<Cell*>(target.memory->allocate((count + 1) * sizeof(Cell), alignof(Cell)));
  is_known &= fill_cells(
      values, {static_cast<size_t>(first), count, items, 1, target.most_items, target.memory});
  return {items, count};
}

Cell too_long(size_t size) {
  return {.kind = Cell::Kind::kList, .size = size};
}

// Lists within a list are one list.
Cell flattened(std::span<const Cell> items, const Target& target) {
  if (std::ranges::none_of(items, &Cell::is_list)) return Cell::of_list(items);
  size_t size = 0;
  for (const Cell& inner : items) size += inner.is_list() ? inner.size : 0;
  if (size > target.most_items) return too_long(size);
  auto* all = static_cast<Cell*>(target.memory->allocate((size + 1) * sizeof(Cell), alignof(Cell)));
  Cell* end = all;
  for (const Cell& inner : items) {
    if (inner.is_list()) end = std::ranges::copy(inner.items(), end).out;
  }
  return Cell::of_list({all, size});
}

template <class Array>
bool fill_lists(const arrow::Array& any, const Target& target) {
  bool is_known = true;
  fill_with<Array>(any, target, [&](const Array& array, int64_t index) {
    const int64_t first = array.value_offset(index);
    const int64_t size = array.value_length(index);
    if (std::cmp_greater(size, target.most_items)) return too_long(static_cast<size_t>(size));
    return flattened(make_items(*array.values(), first, first + size, target, is_known), target);
  });
  return is_known;
}

// Ids with their weights.
bool fill_maps(const arrow::Array& any, const Target& target) {
  bool is_known = arrow::is_numeric(static_cast<const arrow::MapArray&>(any).items()->type_id());
  fill_with<arrow::MapArray>(any, target, [&](const arrow::MapArray& array, int64_t index) {
    const int64_t first = array.value_offset(index);
    const int64_t end = first + array.value_length(index);
    if (!is_known || std::cmp_greater(end - first, target.most_items))
      return too_long(static_cast<size_t>(end - first));
    const std::span<Cell> ids = make_items(*array.keys(), first, end, target, is_known);
    const std::span<Cell> weights = make_items(*array.items(), first, end, target, is_known);
    for (size_t i = 0; is_known && i < ids.size(); ++i)
      ids[i].weight = static_cast<float>(weights[i].number().value_or(0));
    return Cell::of_list(ids);
  });
  return is_known;
}

bool fill_from_dictionary(const arrow::Array& any, const Target& target) {
  bool is_known = true;
  fill_with<arrow::DictionaryArray>(
      any, target, [&](const arrow::DictionaryArray& array, int64_t index) {
        const int64_t entry = array.GetValueIndex(index);
        Cell cell;
        is_known &= entry >= 0 && entry < array.dictionary()->length() &&
                    fill_cells(*array.dictionary(), {static_cast<size_t>(entry), 1, &cell, 1,
                                                     target.most_items, target.memory});
        return cell;
      });
  return is_known;
}

bool fill_times(const arrow::Array& any, const Target& target) {
  const auto unit =
      static_cast<size_t>(static_cast<const arrow::TimestampType&>(*any.type()).unit());
  const int64_t in_second = std::array{1, 1000, 1'000'000, 1'000'000'000}[unit];
  return fill_with<arrow::TimestampArray>(any, target, [&](const auto& array, int64_t index) {
    const std::lldiv_t parts = std::lldiv(array.Value(index), in_second);
    return Cell::of_number(Cell::Kind::kTime,
                           static_cast<double>(parts.quot) +
                               static_cast<double>(parts.rem) / static_cast<double>(in_second));
  });
}

}  // namespace

bool fill_cells(const arrow::Array& any, const Target& target) {
  using Kind = Cell::Kind;
  const auto whole = [](const auto& array, int64_t index) {
    return Cell::of_signed(array.Value(index));
  };
  const auto text = [](const auto& array, int64_t index) {
    const std::string_view value = array.GetView(index);
    return Cell::of_text(
        value.empty() || (value.front() > ' ' && value.back() > ' ') ? value : trim(value));
  };
  const auto decimal = [&](const auto& array, int64_t index) {
    return kept_text(array.FormatValue(index), target);
  };
  const auto scaled = [](Kind kind, double factor) {
    return [=](const auto& array, int64_t index) {
      return Cell::of_number(kind, factor * static_cast<double>(array.Value(index)));
    };
  };
  switch (any.type_id()) {
    case Type::NA:
      return fill_with<arrow::NullArray>(any, target, [](const auto&, int64_t) { return Cell(); });
    case Type::BOOL:
      return fill_with<arrow::BooleanArray>(any, target, [](const auto& array, int64_t index) {
        return Cell::of_text(array.Value(index) ? "true" : "false");
      });
    case Type::INT8:
      return fill_with<arrow::Int8Array>(any, target, whole);
    case Type::INT16:
      return fill_with<arrow::Int16Array>(any, target, whole);
    case Type::INT32:
      return fill_with<arrow::Int32Array>(any, target, whole);
    case Type::INT64:
      return fill_with<arrow::Int64Array>(any, target, whole);
    case Type::UINT8:
      return fill_with<arrow::UInt8Array>(any, target, whole);
    case Type::UINT16:
      return fill_with<arrow::UInt16Array>(any, target, whole);
    case Type::UINT32:
      return fill_with<arrow::UInt32Array>(any, target, whole);
    case Type::DURATION:
      return fill_with<arrow::DurationArray>(any, target, whole);
    case Type::UINT64:
      return fill_with<arrow::UInt64Array>(any, target, [](const auto& array, int64_t index) {
        return Cell::of_unsigned(array.Value(index));
      });
    case Type::HALF_FLOAT:
      return fill_with<arrow::HalfFloatArray>(any, target, [](const auto& array, int64_t index) {
        return Cell::of_number(Kind::kFloat,
                               arrow::util::Float16::FromBits(array.Value(index)).ToDouble());
      });
    case Type::FLOAT:
      return fill_with<arrow::FloatArray>(any, target, scaled(Kind::kFloat, 1));
    case Type::DOUBLE:
      return fill_with<arrow::DoubleArray>(any, target, scaled(Kind::kDouble, 1));
    case Type::DATE32:
      return fill_with<arrow::Date32Array>(any, target, scaled(Kind::kDate, 86400));
    case Type::DATE64:
      return fill_with<arrow::Date64Array>(any, target, scaled(Kind::kDate, 1e-3));
    case Type::TIMESTAMP:
      return fill_times(any, target);
    case Type::DECIMAL32:
      return fill_with<arrow::Decimal32Array>(any, target, decimal);
    case Type::DECIMAL64:
      return fill_with<arrow::Decimal64Array>(any, target, decimal);
    case Type::DECIMAL128:
      return fill_with<arrow::Decimal128Array>(any, target, decimal);
    case Type::DECIMAL256:
      return fill_with<arrow::Decimal256Array>(any, target, decimal);
    case Type::STRING:
    case Type::BINARY:
      return fill_with<arrow::BinaryArray>(any, target, text);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return fill_with<arrow::LargeBinaryArray>(any, target, text);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      return fill_with<arrow::BinaryViewArray>(any, target, text);
    case Type::FIXED_SIZE_BINARY:
      return fill_with<arrow::FixedSizeBinaryArray>(any, target, text);
    case Type::LIST:
      return fill_lists<arrow::ListArray>(any, target);
    case Type::LARGE_LIST:
      return fill_lists<arrow::LargeListArray>(any, target);
    case Type::FIXED_SIZE_LIST:
      return fill_lists<arrow::FixedSizeListArray>(any, target);
    case Type::MAP:
      return fill_maps(any, target);
    case Type::DICTIONARY:
      return fill_from_dictionary(any, target);
    case Type::EXTENSION:
      return fill_cells(*static_cast<const arrow::ExtensionArray&>(any).storage(), target);
    default:
      return false;
  }
}

}  // namespace flotilla::input::apache
