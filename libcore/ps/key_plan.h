#pragma once

#include <cstdint>
#include <vector>

#include "cluster/placement.h"
#include "table/store.h"

namespace flotilla::ps {

// The distinct ids of one batch, by group of shards and by table, and where each cell's row will
// lie.
//
// A batch's rows are one array: a row of zeros for missing cells, and then each group's rows just
// as they are sent. Their gradients have the same layout.
class KeyPlan {
 public:
  KeyPlan(const Layout& layout, const cluster::ShardMap& shards)
      : layout_(layout), shards_(shards) {}

  // `ids` and `present` have an entry for each example and sparse column. `places` then has those,
  // and one for each item.
  void build(size_t examples, const uint64_t* ids, const uint8_t* present,
             std::span<const Item> items = {}, const uint64_t* item_ids = nullptr);

  // Makes it the plan of the distinct ids in some others' `all_keys`. `places` then has an entry
  // for each of their ids in turn.
  void unite(std::span<const table::Keys> sources);

  table::Keys keys(size_t group) const;
  // Of every group. Their rows start at `rows_start(0)`.
  table::Keys all_keys() const { return {counts_, ids_.span().first(id_starts_.back())}; }
  // Where a group's rows start. The last one's end where the array does.
  size_t rows_start(size_t group) const { return row_starts_[group]; }
  size_t row_floats() const { return row_starts_.back(); }
  const uint32_t* places() const { return places_.data(); }

 private:
  // Where the next id of a bin, and its row, will go.
  struct Cursor {
    size_t id;
    size_t row;
    size_t width;
  };
  void lay_out();
  void sort_items(std::span<const Item> items);
  void find_distinct(size_t table, size_t examples, const uint64_t* ids, const uint8_t* present,
                     const uint64_t* item_ids);
  template <class Visit>
  void for_distinct(const Visit& visit) const;

  const Layout& layout_;
  const cluster::ShardMap& shards_;
  std::vector<uint32_t> counts_;  // For each bin.
  Buffer<uint64_t> ids_;
  std::vector<size_t> id_starts_;  // For each group, and the total.
  std::vector<size_t> row_starts_;
  std::vector<uint32_t> places_;

  std::vector<std::vector<uint32_t>> items_;  // The numbers of those of each table.
  std::vector<uint32_t> table_of_column_;
  Buffer<uint64_t> distinct_;  // Table after table, from position 1.
  std::vector<uint32_t> table_starts_;
  Buffer<uint32_t> slots_;  // A hash table of positions in `distinct_`.
  std::vector<Cursor> bins_;
  Buffer<uint32_t> place_of_;
};

}  // namespace flotilla::ps
