#include "ps/key_plan.h"

#include <bit>

#include "base/error.h"

namespace flotilla::ps {

void KeyPlan::sort_items(std::span<const Item> items) {
  if (items_.empty()) {
    items_.resize(layout_.tables.size());
    table_of_column_.resize(layout_.sparse_columns);
    for (uint32_t table = 0; table < items_.size(); ++table) {
      for (const size_t column : layout_.tables[table].columns) table_of_column_[column] = table;
    }
  }
  for (std::vector<uint32_t>& own : items_) own.clear();
  for (uint32_t i = 0; i < items.size(); ++i)
    items_[table_of_column_[items[i].column]].push_back(i);
}

// Appends the table's ids to `distinct_`, and sets each of its cells in `places_` to its id's
// position there. Whether an id is new is hard to foresee, so no branch depends on that.
void KeyPlan::find_distinct(size_t table, size_t examples, const uint64_t* ids,
                            const uint8_t* present, const uint64_t* item_ids) {
  const std::vector<size_t>& columns = layout_.tables[table].columns;
  const size_t stride = layout_.sparse_columns;
  slots_.reset_to_zeros(std::bit_ceil(4 * (examples * columns.size() + items_[table].size()) + 2));
  const size_t mask = slots_.size() - 1;
  const int shift = std::countl_zero(mask);
  uint32_t* slots = slots_.data();
  uint32_t* places = places_.data();
  uint64_t* distinct = distinct_.data();
  uint32_t next = table_starts_.back();
  const auto place = [&](size_t cell, uint64_t id) __attribute__((always_inline)) {
    distinct[next] = id;
    const auto held_at = [&](size_t at) {
      return slots[at] | (next & (0U - (slots[at] == 0 ? 1U : 0U)));
    };
    size_t at = id * 0x9E3779B97F4A7C15 >> shift;
    while (distinct[held_at(at)] != id) at = (at + 1) & mask;
    const uint32_t position = places[cell] = held_at(at);
    slots[at] = position;
    next += position == next ? 1 : 0;
  };
  for (const size_t column : columns) {
    for (size_t cell = column; cell < examples * stride; cell += stride) {
      places[cell] = 0;
      if (present[cell] != 0) place(cell, ids[cell]);
    }
  }
  for (const uint32_t item : items_[table]) place(examples * stride + item, item_ids[item]);
  table_starts_.push_back(next);
}

// Calls `visit(position, bin)` for each distinct id, where a bin is one table of one group.
template <class Visit>
void KeyPlan::for_distinct(const Visit& visit) const {
  const size_t tables = layout_.tables.size();
  for (size_t table = 0; table < tables; ++table) {
    for (size_t at = table_starts_[table], end = table_starts_[table + 1]; at < end; ++at) {
      const size_t group =
          shards_.groups() == 1 ? 0 : shards_.group_of(table::shard_of(distinct_.data()[at]));
      visit(at, group * tables + table);
    }
  }
}

void KeyPlan::build(size_t examples, const uint64_t* ids, const uint8_t* present,
                    std::span<const Item> items, const uint64_t* item_ids) {
  const size_t tables = layout_.tables.size();
  const size_t cells = examples * layout_.sparse_columns + items.size();
  sort_items(items);
  places_.resize(cells);
  distinct_.reset(cells + 1);
  table_starts_.assign(1, 1);
  for (size_t table = 0; table < tables; ++table)
    find_distinct(table, examples, ids, present, item_ids);
  counts_.assign(shards_.groups() * tables, 0);
  for_distinct([&](size_t /*position*/, size_t bin) { ++counts_[bin]; });

  lay_out();
  ids_.reset(cells);
  place_of_.reset(cells + 1);
  place_of_.data()[0] = 0;
  for_distinct([&](size_t position, size_t bin) {
    Cursor& next = bins_[bin];
    ids_.data()[next.id++] = distinct_.data()[position];
    place_of_.data()[position] = static_cast<uint32_t>(next.row);
    next.row += next.width;
  });
  for (uint32_t& place : places_) place = place_of_.data()[place];
}

// Sets where each group and each bin starts, from `counts_`.
void KeyPlan::lay_out() {
  const size_t tables = layout_.tables.size();
  id_starts_.assign(1, 0);
  row_starts_.assign(1, layout_.widest_row());
  bins_.clear();
  for (size_t group = 0; group < shards_.groups(); ++group) {
    size_t id = id_starts_.back();
    size_t row = row_starts_.back();
    for (size_t table = 0; table < tables; ++table) {
      bins_.push_back({id, row, layout_.tables[table].width});
      id += counts_[group * tables + table];
      row += counts_[group * tables + table] * layout_.tables[table].width;
    }
    id_starts_.push_back(id);
    row_starts_.push_back(row);
  }
  if (row_floats() > UINT32_MAX)
    throw InputError(
        "a batch's ids need over 16 GiB of embeddings; lower trainer.batch_size, or cut its lists "
        "with `length`");
}

void KeyPlan::unite(std::span<const table::Keys> sources) {
  std::vector<size_t> starts{0};  // Of each source among all their ids.
  for (const table::Keys& source : sources) starts.push_back(starts.back() + source.ids.size());
  std::vector<size_t> done(sources.size());
  places_.resize(starts.back());
  ids_.reset(starts.back());
  counts_.assign(shards_.groups() * layout_.tables.size(), 0);
  uint64_t* ids = ids_.data();
  size_t row = layout_.widest_row();
  for (size_t bin = 0; bin < counts_.size(); ++bin) {
    const size_t width = layout_.tables[bin % layout_.tables.size()].width;
    size_t most = 0;
    for (const table::Keys& source : sources) most += source.counts[bin];
    slots_.reset_to_zeros(std::bit_ceil(2 * most + 2));
    const size_t mask = slots_.size() - 1;
    uint32_t* slots = slots_.data();
    for (size_t s = 0; s < sources.size(); ++s) {
      for (const uint64_t id : sources[s].ids.subspan(done[s], sources[s].counts[bin])) {
        size_t at = mix(id) & mask;
        while (slots[at] != 0 && ids[slots[at] - 1] != id) at = (at + 1) & mask;
        if (slots[at] == 0) ids[(slots[at] = ++counts_[bin]) - 1] = id;
        places_[starts[s] + done[s]++] = static_cast<uint32_t>(row + (slots[at] - 1) * width);
      }
    }
    ids += counts_[bin];
    row += counts_[bin] * width;
  }
  lay_out();
}

table::Keys KeyPlan::keys(size_t group) const {
  const size_t tables = layout_.tables.size();
  return {std::span(counts_).subspan(group * tables, tables),
          ids_.span().subspan(id_starts_[group], id_starts_[group + 1] - id_starts_[group])};
}

}  // namespace flotilla::ps
