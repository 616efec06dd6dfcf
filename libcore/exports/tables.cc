#include "exports/tables.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/text.h"
#include "table/row_format.h"

namespace flotilla::exports {
namespace {

using checkpoint::Type;
using Row = checkpoint::MappedTables::Row;

bool has_same_tables(const Layout& one, const Layout& other) {
  const auto described = [](const Layout& layout) {
    std::vector<std::tuple<size_t, std::string, size_t, size_t>> all;
    for (size_t p = 0; p < layout.parameters.size(); ++p) {
      const Parameter& own = layout.parameters[p];
      if (own.sparse) all.emplace_back(p, own.name, own.table, own.size());
    }
    return all;
  };
  return described(one) == described(other);
}

void append_bytes(std::span<const std::byte> bytes, std::vector<std::byte>& out) {
  out.insert(out.end(), bytes.begin(), bytes.end());
}

}  // namespace

Tables::Tables(const serve::Model& model, const serve::Model* before, Precision precision)
    : layout_(model.job().layout),
      source_(model.tables()),
      precision_(precision),
      is_delta_(before != nullptr),
      removed_(layout_.tables.size()) {
  if (before != nullptr && !has_same_tables(layout_, before->job().layout))
    throw InputError("--since: {} has other tables; leave the flag out, and export all",
                     before->manifest().folder.string());
  for (size_t t = 0; t < layout_.tables.size(); ++t) {
    rows_.push_back(source_.all_rows(t));
    if (before != nullptr) keep_changes(t, *before);
  }
}

void Tables::keep_changes(size_t table, const serve::Model& before) {
  std::erase_if(rows_[table], [&](Row row) {
    const Row old = before.tables().find(table, row.id());
    return old && std::ranges::all_of(layout_.tables[table].parameters, [&](size_t p) {
             return std::ranges::equal(source_.weights(row, p), before.tables().weights(old, p));
           });
  });
  for (const Row old : before.tables().all_rows(table)) {
    if (!source_.find(table, old.id())) removed_[table].push_back(old.id());
  }
}

std::vector<uint64_t> Tables::ids(size_t table) const {
  std::vector<uint64_t> all(rows(table));
  std::ranges::transform(rows_[table], all.begin(), &Row::id);
  return all;
}

void Tables::encode(size_t parameter, size_t first, size_t count, std::vector<std::byte>& values,
                    std::vector<float>& scales) const {
  constexpr float kLargestHalf = 65504;
  const Parameter& own = layout_.parameters[parameter];
  const size_t width = own.size();
  const table::RowFormat halves{
      .width = width, .whole = width, .precision = backend::Precision::kFp16};
  std::vector<float> packed(halves.stored());
  for (const Row row : std::span(rows_[own.table]).subspan(first, count)) {
    const std::span<const float> weights = source_.weights(row, parameter);
    const float largest =
        std::abs(std::ranges::max(weights, {}, [](float each) { return std::abs(each); }));
    if (precision_ == Precision::kFloat) {
      append_bytes(std::as_bytes(weights), values);
    } else if (precision_ == Precision::kHalf) {
      if (largest > kLargestHalf && !own.statistic)
        throw InputError("{} holds {}, which is too large for fp16; choose fp32 or int8",
                         quote(own.name), largest);
      halves.narrow(weights.data(), std::nullopt, packed.data());
      append_bytes(std::as_bytes(std::span(packed)).first(2 * width), values);
    } else {
      scales.push_back(largest / 127);
      for (const float each : weights)
        values.push_back(
            static_cast<std::byte>(largest > 0 ? std::lround(each / largest * 127) : 0));
    }
  }
}

// The widest types come first, which keeps every tensor aligned.
std::vector<checkpoint::TensorInfo> Tables::tensors() const {
  std::vector<checkpoint::TensorInfo> all;
  for (size_t t = 0; t < rows_.size(); ++t) {
    all.push_back({checkpoint::ids_tensor(layout_.tables[t]), Type::kU64, {rows(t)}});
    if (is_delta_)
      all.push_back({checkpoint::removed_tensor(layout_.tables[t]), Type::kU64, {removed(t)}});
  }
  for (const Parameter& p : layout_.parameters) {
    if (p.sparse && precision_ == Precision::kByte)
      all.push_back({"scales:" + p.name, Type::kF32, {rows(p.table)}});
  }
  constexpr std::array kTypes{Type::kF32, Type::kF16, Type::kI8};
  for (const Parameter& p : layout_.parameters) {
    if (p.sparse)
      all.push_back(
          {p.name, kTypes.at(static_cast<size_t>(precision_)), {rows(p.table), p.size()}});
  }
  return all;
}

uint64_t Tables::bytes() const {
  uint64_t total = 0;
  for (const checkpoint::TensorInfo& each : tensors()) total += each.bytes();
  return total;
}

checkpoint::FileSum Tables::write(const Path& file) const {
  checkpoint::TensorWriter writer(file, tensors());
  const auto add = [&](const auto& values) {
    if (!values.empty()) writer.append(std::as_bytes(std::span(values)));
  };
  for (size_t t = 0; t < rows_.size(); ++t) {
    add(ids(t));
    add(removed_[t]);
  }
  const auto add_all = [&](bool are_scales) {
    for (size_t p = 0; p < layout_.parameters.size(); ++p) {
      const size_t count = layout_.parameters[p].sparse ? rows(layout_.parameters[p].table) : 0;
      for (size_t first = 0; first < count; first += checkpoint::kRowsAtOnce) {
        std::vector<std::byte> values;
        std::vector<float> scales;
        encode(p, first, std::min(checkpoint::kRowsAtOnce, count - first), values, scales);
        are_scales ? add(scales) : add(values);
      }
    }
  };
  if (precision_ == Precision::kByte) add_all(true);
  add_all(false);
  return writer.finish();
}

}  // namespace flotilla::exports
