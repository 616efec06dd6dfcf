#pragma once

#include <cstdint>
#include <vector>

#include "cluster/placement.h"
#include "table/store.h"

namespace flotilla::ps {

// The distinct ids of one batch, grouped by pserver and table, and where each cell's row will lie.
//
// A batch's rows are one array: a row of zeros for missing cells, and then each pserver's rows just
// as it sends them. Their gradients have the same layout.
class KeyPlan {
 public:
  KeyPlan(const Layout& layout, const cluster::ShardMap& shards)
      : layout_(layout), shards_(shards) {}

  // `ids` and `present` have an entry for each example and sparse column.
  void build(size_t examples, const uint64_t* ids, const uint8_t* present);

  table::Keys keys(size_t server) const;
  // Where a pserver's rows start. The last one's end where the array does.
  size_t rows_start(size_t server) const { return row_starts_[server]; }
  size_t row_floats() const { return row_starts_.back(); }
  const uint32_t* places() const { return places_.data(); }

 private:
  struct Distinct {
    uint64_t id;
    uint32_t group;  // server * tables + table
    uint32_t rank;   // Within the group.
  };
  struct GroupStart {
    size_t id;
    size_t row;
    size_t width;
  };
  void find_distinct(size_t table, size_t examples, const uint64_t* ids, const uint8_t* present);

  const Layout& layout_;
  const cluster::ShardMap& shards_;
  std::vector<uint32_t> counts_;  // For each group.
  std::vector<uint64_t> ids_;
  std::vector<size_t> id_starts_;  // For each pserver, and the total.
  std::vector<size_t> row_starts_;
  std::vector<uint32_t> places_;

  std::vector<Distinct> distinct_;
  std::vector<uint32_t> slots_;  // A hash table of positions in `distinct_`, counted from 1.
  std::vector<GroupStart> groups_;
  std::vector<uint32_t> place_of_;
};

}  // namespace flotilla::ps
