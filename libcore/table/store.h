#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/device.h"
#include "base/team.h"
#include "table/row_index.h"
#include "table/shards.h"
#include "tensor/buffer.h"

namespace flotilla::table {

// Distinct ids, table after table. Their rows travel in the same order, with no gaps.
struct Keys {
  std::span<const uint32_t> counts;  // For each table.
  std::span<const uint64_t> ids;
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
// own, so there are no locks, and the result does not depend on the number of threads.
class Store {
 public:
  struct Options {
    ShardSet shards = ShardSet().set();
    std::vector<optim::Optimizer> optimizers;  // For each parameter; none if it never trains.
    uint64_t seed = 0;
    size_t threads = 1;
    std::optional<Home> home;  // If set, it holds no other parameters.
  };
  enum class Unknown { kCreate, kZeros };

  Store(const Layout& layout, Options options, const backend::HostDevice& device);

  const Layout& layout() const { return layout_; }
  const ShardSet& shards() const { return options_.shards; }
  const backend::HostDevice& device() const { return device_; }
  bool has_tables() const { return !options_.home || layout_.has_tables(*options_.home); }

  const std::vector<Block>& blocks() const { return blocks_; }
  std::span<float> block_weights(size_t block);
  size_t dense_floats() const { return block_starts_.back(); }
  void read_dense(float* out);

  // Unless `found` is null it gets each id's row, which spares `stage` a second search.
  void read_rows(const Keys& keys, Unknown unknown, float* out, float** found = nullptr);
  // The weights of a row, which is created if there is none.
  float* row(size_t table, uint64_t id);
  size_t row_count(size_t table) const;
  size_t row_count() const;
  // A table's rows in one shard, by rising id.
  std::vector<std::pair<uint64_t, const float*>> sorted_rows(size_t table, size_t shard) const;

  // Sums the gradients, whose lanes rise, in tree order, and says whether the sum is finite. No
  // weight changes. The gradients must last until `commit`.
  bool stage(std::span<const LaneGradient> gradients);
  // Applies what was staged, as the gradient of a loss summed over `examples` rows.
  void commit(uint64_t examples);

 private:
  // Neighbouring parameters of a row that have the same optimizer are updated as one.
  struct RowRun {
    size_t parameter;
    backend::Segment segment;
  };
  struct Table {
    std::vector<RowRun> runs;
    size_t row_floats = 0;  // Weights, then state.
    std::vector<RowIndex> shards;
  };
  struct Term {
    size_t lane;
    float* gradient;
    float* row = nullptr;
  };
  // What belongs to one thread of the team.
  struct Member {
    Arena arena;
    size_t rows = 0;  // In the arena.
    std::vector<size_t> positions;
    std::vector<Term> terms;
    std::vector<backend::RowPair> additions;
    std::vector<std::vector<backend::RowPair>> staged;  // For each table.
    std::vector<size_t> ids_done;                       // For each lane.
    std::vector<size_t> floats_done;
    bool finite = true;
  };

  void lay_out_rows();
  void lay_out_blocks();
  size_t state_size(size_t parameter) const;
  float* create_row(size_t table, uint64_t id);
  template <class Visit>
  void find_rows(size_t member, size_t table, std::span<const uint64_t> ids, Unknown unknown,
                 const Visit& visit);
  void stage_dense(size_t member, std::span<const LaneGradient> gradients);
  void stage_table(size_t member, size_t table, std::span<const LaneGradient> gradients);

  const Layout& layout_;
  const Options options_;
  const backend::HostDevice& device_;
  Team team_;
  std::vector<Member> members_;
  std::array<size_t, kShards> member_of_shard_{};
  std::vector<uint64_t> seeds_;  // For each parameter.

  std::vector<Table> tables_;
  std::vector<Block> blocks_;
  std::vector<size_t> block_starts_;       // Where each block is in a gradient, and the total.
  std::vector<Buffer<float>> block_data_;  // Weights, then state.

  const float* staged_dense_ = nullptr;
  uint64_t commits_ = 0;
  std::vector<optim::Update> updates_;  // For each parameter.
};

}  // namespace flotilla::table
