#include "ps/key_plan.h"

#include <bit>

namespace flotilla::ps {

// Sets each of the table's cells in `places_` to its id's position in `distinct_`, from 1.
void KeyPlan::find_distinct(size_t table, size_t examples, const uint64_t* ids,
                            const uint8_t* present) {
  const std::vector<size_t>& columns = layout_.tables[table].columns;
  slots_.assign(std::bit_ceil(2 * examples * columns.size() + 1), 0);
  const size_t mask = slots_.size() - 1;
  for (const size_t column : columns) {
    for (size_t example = 0; example < examples; ++example) {
      const size_t cell = example * layout_.sparse_columns + column;
      if (present[cell] == 0) continue;
      const uint64_t id = ids[cell];
      size_t at = mix(id) & mask;
      while (slots_[at] != 0 && distinct_[slots_[at] - 1].id != id) at = (at + 1) & mask;
      if (slots_[at] == 0) {
        const size_t group =
            shards_.server_of_shard[table::shard_of(id)] * layout_.tables.size() + table;
        distinct_.push_back({id, static_cast<uint32_t>(group), counts_[group]++});
        slots_[at] = static_cast<uint32_t>(distinct_.size());
      }
      places_[cell] = slots_[at];
    }
  }
}

void KeyPlan::build(size_t examples, const uint64_t* ids, const uint8_t* present) {
  const size_t tables = layout_.tables.size();
  counts_.assign(shards_.servers * tables, 0);
  places_.assign(examples * layout_.sparse_columns, 0);
  distinct_.clear();
  for (size_t table = 0; table < tables; ++table) find_distinct(table, examples, ids, present);

  id_starts_.assign(1, 0);
  row_starts_.assign(1, layout_.widest_row());
  groups_.clear();
  for (size_t server = 0; server < shards_.servers; ++server) {
    size_t id = id_starts_.back();
    size_t row = row_starts_.back();
    for (size_t table = 0; table < tables; ++table) {
      groups_.push_back({id, row, layout_.tables[table].width});
      id += counts_[server * tables + table];
      row += counts_[server * tables + table] * layout_.tables[table].width;
    }
    id_starts_.push_back(id);
    row_starts_.push_back(row);
  }

  ids_.resize(distinct_.size());
  place_of_.assign(1, 0);
  for (const auto& [id, group, rank] : distinct_) {
    const GroupStart& start = groups_[group];
    ids_[start.id + rank] = id;
    place_of_.push_back(static_cast<uint32_t>(start.row + rank * start.width));
  }
  for (uint32_t& place : places_) place = place_of_[place];
}

table::Keys KeyPlan::keys(size_t server) const {
  const size_t tables = layout_.tables.size();
  return {std::span(counts_).subspan(server * tables, tables),
          std::span(ids_).subspan(id_starts_[server], id_starts_[server + 1] - id_starts_[server])};
}

}  // namespace flotilla::ps
