#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backend/device.h"
#include "base/team.h"
#include "optim/program.h"
#include "table/dense_store.h"
#include "table/row_index.h"
#include "table/shards.h"
#include "tensor/buffer.h"

namespace flotilla::table {

// Distinct ids, table after table, and so on again for any further groups. Their rows travel in the
// same order, with no gaps.
struct Keys {
  std::span<const uint32_t> counts;  // For each group and table.
  std::span<const uint64_t> ids;
  bool whole = false;  // Whether the rows travel with their optimizers' state.
};

// One lane's gradient. Summing overwrites it.
struct LaneGradient {
  size_t lane = 0;
  Keys keys;
  float* rows = nullptr;
  float* dense = nullptr;  // The store's blocks in order, or null if an earlier lane's has them.
  float* const* found = nullptr;  // If not null, what `read_rows` found for these very keys.
};

// The parameters in a set of shards, with their optimizers' state.
//
// One thread calls it at a time. Inside, each thread of a team works on shards and blocks of its
// own, so there are no locks, and the result does not depend on the number of threads. store.cc
// finds rows and sums gradients, and store_update.cc changes weights.
class Store {
 public:
  struct Options {
    ShardSet shards = ShardSet().set();
    std::vector<optim::Optimizer> optimizers;  // For each parameter; none if it never trains.
    uint64_t seed = 0;
    size_t threads = 1;
    std::optional<Home> home;    // If set, it holds no other parameters.
    bool fuses_updates = false;  // Each thread updates its dense blocks in one call.
  };
  enum class Unknown { kCreate, kZeros, kCreateBlank };

  Store(const Layout& layout, Options options, const backend::HostDevice& device);

  const Layout& layout() const { return layout_; }
  const ShardSet& shards() const { return options_.shards; }
  const backend::HostDevice& device() const { return device_; }
  bool has_tables() const { return !options_.home || layout_.has_tables(*options_.home); }

  DenseStore& dense() { return dense_; }

  // Takes up the shards that it lacks, with their first values, and drops all others. Rows move.
  void hold(const ShardSet& shards);
  void drop_rows();
  // Lets rows of these shards in as well, until the next `hold`.
  void admit(const ShardSet& shards);

  // How many floats the rows of so many ids of each table are.
  size_t row_floats(std::span<const uint32_t> counts, bool whole = false) const;
  size_t row_width(size_t table, bool whole) const {
    return whole ? whole_widths_[table] : layout_.tables[table].width;
  }
  // Unless `found` is null it gets each id's row, which spares `stage` a second search. Rows beyond
  // the first `out_floats` are only found.
  void read_rows(const Keys& keys, Unknown unknown, float* out, float** found = nullptr,
                 size_t out_floats = SIZE_MAX);
  // The weights of a row, which is created if there is none.
  float* row(size_t table, uint64_t id);
  size_t row_count(size_t table) const;
  size_t row_count() const { return rows_in(admitted_); }
  size_t rows_in(const ShardSet& shards) const;
  // Of all weights and their state, and the rows' ids.
  uint64_t bytes() const;
  // Where in a row a sparse parameter's state lies: each plane, and then any number for the row.
  const std::vector<Run>& state_runs(size_t parameter) const { return state_runs_[parameter]; }
  const optim::Program& program() const { return program_; }
  // Each thread has an index for each table.
  size_t threads() const { return members_.size(); }
  const RowIndex& index(size_t thread, size_t table) const {
    return members_[thread].tables[table];
  }
  // Calls `visit(id, weights)` for each row of a table. The order lasts until a row is created.
  template <class Visit>
  void for_each_row(size_t table, const Visit& visit) const {
    for (const Member& member : members_) {
      const RowIndex& rows = member.tables[table];
      for (size_t n = 0; n < rows.size(); ++n) {
        if (n + kRowsAhead < rows.size())
          RowIndex::prefetch_row(rows.row(n + kRowsAhead), layout_.tables[table].width);
        visit(RowIndex::id_of(rows.row(n)), rows.row(n));
      }
    }
  }

  // Sums the gradients, whose lanes rise, in tree order, and says whether the sum is finite. No
  // weight changes. The gradients must last until `commit`.
  bool stage(std::span<const LaneGradient> gradients);
  // Applies what was staged, as the gradient of a loss summed over `examples` rows. Every norm is
  // taken over what is in this store.
  void commit(double examples, const optim::Position& position = {});
  // The same in parts, for norms that span stores: `begin`, `measure` and `settle` for each stage,
  // and `apply`. Only `apply` changes a weight.
  void begin(double examples, const optim::Position& position);
  const optim::Sums& measure(optim::Stage stage, const ShardSet& shards);
  void settle(optim::Stage stage, const optim::Sums& totals) { program_.settle(stage, totals); }
  void apply();
  // In place of `commit`, for whole rows and blocks that hold a change of the weights and a new
  // state. It adds a share of the change, and moves the state that share of the way.
  void blend(float share);
  // The rows of an index that `commit` is about to change.
  std::span<const backend::RowPair> staged(size_t thread, size_t table) const {
    return members_[thread].staged[table];
  }
  // How often the optimizers have run.
  uint64_t updates() const { return commits_; }
  uint64_t dense_update_calls() const;
  void set_updates(uint64_t count) { commits_ = count; }
  // The time of model averaging, on which all stores must agree. It is `updates` unless it is set.
  uint64_t ticks() const { return ticks_.value_or(commits_); }
  void set_ticks(uint64_t count) { ticks_ = count; }

 private:
  static constexpr size_t kRowsAhead = 24;  // How far ahead of their use rows are fetched.

  // Neighbouring parameters of a row that have the same optimizer are updated as one.
  struct RowRun {
    size_t parameter;
    backend::Segment segment;
  };
  struct Term {
    size_t lane;
    float* gradient;
    float* row = nullptr;
    uint32_t next = 0;  // The position of the next term of this row, or 0.
    bool is_first = true;
  };
  // An id that is being looked up.
  struct Search {
    uint64_t hash;
    uint32_t position;  // Among the keys.
    uint32_t table;
    size_t offset;  // Of its row, among those of the keys.
    float* row;
  };
  // What belongs to one thread of the team.
  struct Member {
    Arena arena;
    std::vector<RowIndex> tables;
    std::vector<Search> searches;
    std::vector<std::vector<Term>> terms;  // For each table.
    std::vector<Term> chain;
    std::vector<uint32_t> slots;
    std::vector<backend::RowPair> additions;
    std::vector<std::vector<backend::RowPair>> staged;  // For each table.
    std::array<size_t, kShards> rows_in_shard{};
    bool finite = true;
    optim::Sums sums;
    std::vector<backend::RowPair> measured;
    std::vector<backend::DenseUpdate> updates;
    uint64_t update_calls = 0;
  };

  void lay_out_rows();
  bool owns(size_t member, uint64_t id) const {
    return members_.size() == 1 || member_of_shard_[shard_of(id)] == member;
  }
  template <class Visit>
  void for_own_keys(size_t member, const Keys& keys, const Visit& visit) const;
  float* create_row(Member& own, size_t table, uint64_t id, Unknown unknown);
  template <class Visit>
  void find_rows(size_t member, const Keys& keys, Unknown unknown, const Visit& visit);
  template <class Visit>
  void for_own_rows(size_t member, const LaneGradient& gradient, const Visit& visit);
  void stage_dense(size_t member, std::span<const LaneGradient> gradients);
  void stage_rows(size_t member, std::span<const LaneGradient> gradients);
  void sum_terms(Member& own, size_t table);
  void measure_rows(Member& own, const ShardSet& shards);

  const Layout& layout_;
  Options options_;
  optim::Program program_;
  ShardSet admitted_;
  const backend::HostDevice& device_;
  Team team_;
  std::vector<Member> members_;
  std::array<size_t, kShards> member_of_shard_{};
  std::vector<uint64_t> seeds_;  // For each parameter.

  std::vector<std::vector<RowRun>> runs_;  // For each table.
  std::vector<size_t> whole_widths_;
  std::vector<std::vector<Run>> state_runs_;
  DenseStore dense_;

  const float* staged_dense_ = nullptr;
  uint64_t commits_ = 0;
  std::optional<uint64_t> ticks_;
  bool has_examples_ = false;
  optim::Sums sums_;
};

}  // namespace flotilla::table
