// How a store applies what it has staged.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "table/store.h"

namespace flotilla::table {
namespace {

// A state is blended, not added to, since a sum of changes could make a variance negative.
void blend_planes(const float* before, float* weights, size_t size, std::span<float> state,
                  const float* sent, float share) {
  for (size_t i = 0; i < size; ++i) weights[i] = before[i] + share * sent[i];
  for (size_t i = 0; i < state.size(); ++i)
    state[i] = (1 - share) * state[i] + share * sent[size + i];
}

}  // namespace

void Store::commit(double examples, const optim::Position& position) {
  begin(examples, position);
  for (const optim::Stage stage : {optim::Stage::kGradient, optim::Stage::kTrust}) {
    if (program_.measures(stage)) settle(stage, measure(stage, shards()));
  }
  apply();
}

void Store::begin(double examples, const optim::Position& position) {
  invariant(staged_dense_ != nullptr);
  has_examples_ = examples > 0;
  program_.begin(commits_ + 1, ticks(), has_examples_ ? examples : 1, position);
}

void Store::measure_rows(Member& own, const ShardSet& shards) {
  for (size_t table = 0; table < runs_.size(); ++table) {
    own.measured.clear();
    for (const backend::RowPair row : own.staged[table]) {
      if (shards[shard_of(RowIndex::id_of(row.target))]) own.measured.push_back(row);
    }
    for (const auto& [parameter, segment] : runs_[table]) {
      if (const auto slot = program_.slot(optim::Stage::kGradient, parameter))
        device_.measure_rows(program_.updates()[parameter], segment, own.measured, own.sums, *slot);
    }
  }
}

const optim::Sums& Store::measure(optim::Stage stage, const ShardSet& shards) {
  team_.run([&](size_t member) {
    Member& own = members_[member];
    own.sums.reset(program_.slots());
    for (size_t b = member; b < dense_.blocks().size(); b += members_.size()) {
      const Block& block = dense_.blocks()[b];
      if (!shards[block.shard] || !program_.slot(stage, block.parameter)) continue;
      optim::Squares squares;
      device_.measure({.update = &program_.updates()[block.parameter],
                       .gradient = staged_dense_ + dense_.start(b),
                       .from = dense_.planes(b),
                       .size = block.size},
                      stage, &squares);
      program_.add(stage, block.parameter, squares, own.sums);
    }
    if (stage == optim::Stage::kGradient) measure_rows(own, shards);
  });
  sums_.reset(program_.slots());
  for (const Member& member : members_) sums_.add(member.sums.words());
  return sums_;
}

// A frozen block is updated too, which carries it over to the new copy of the weights.
void Store::apply() {
  const float* gradient = std::exchange(staged_dense_, nullptr);
  if (!has_examples_) return;
  ++commits_;
  const std::span<const optim::Update> updates = program_.updates();
  dense_.begin_step();
  team_.run([&](size_t member) {
    Member& own = members_[member];
    for (size_t b = member; b < dense_.blocks().size(); b += members_.size()) {
      const Block& block = dense_.blocks()[b];
      own.updates.push_back({&updates[block.parameter], nullptr, gradient + dense_.start(b),
                             dense_.planes_before(b), dense_.planes(b), block.size});
      if (options_.fuses_updates && b + members_.size() < dense_.blocks().size()) continue;
      device_.update(own.updates);
      own.updates.clear();
      ++own.update_calls;
    }
    for (size_t table = 0; table < runs_.size(); ++table) {
      for (const auto& [parameter, segment] : runs_[table]) {
        if (!options_.optimizers[parameter].frozen)
          device_.update_rows(updates[parameter], segment, own.staged[table]);
      }
    }
  });
}

uint64_t Store::dense_update_calls() const {
  uint64_t calls = 0;
  for (const Member& member : members_) calls += member.update_calls;
  return calls;
}

void Store::blend(float share) {
  const float* sent = std::exchange(staged_dense_, nullptr);
  ++commits_;
  dense_.begin_step();
  team_.run([&](size_t member) {
    for (size_t b = member; b < dense_.blocks().size(); b += members_.size()) {
      blend_planes(dense_.planes_before(b).weights, dense_.weights(b).data(),
                   dense_.blocks()[b].size, dense_.state(b), sent + dense_.whole_start(b), share);
    }
    for (size_t table = 0; table < runs_.size(); ++table) {
      const size_t width = layout_.tables[table].width;
      for (const auto [row, change] : members_[member].staged[table])
        blend_planes(row, row, width, {row + width, row + whole_widths_[table]}, change, share);
    }
  });
}

}  // namespace flotilla::table
