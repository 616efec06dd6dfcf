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

// The rows as optimizers take them. `narrow` stores those of the staged rows again.
std::span<const backend::RowPair> Store::widen(Member& own, size_t table,
                                               std::span<const backend::RowPair> rows) const {
  const RowFormat& format = formats_[table];
  if (!format.is_narrow()) return rows;
  if (own.wide.size() < rows.size() * format.whole) own.wide.resize(rows.size() * format.whole);
  own.widened.clear();
  for (const auto [row, gradient] : rows) {
    own.widened.push_back({&own.wide[own.widened.size() * format.whole], gradient});
    format.widen(row, format.whole, own.widened.back().target);
  }
  return own.widened;
}

void Store::narrow(Member& own, size_t table) const {
  if (!formats_[table].is_narrow()) return;
  const uint64_t seed = draw(draw(options_.seed, hash_text(layout_.tables[table].name)), commits_);
  for (size_t i = 0; i < own.widened.size(); ++i) {
    float* row = own.staged[table][i].target;
    formats_[table].narrow(own.widened[i].target, draw(seed, RowIndex::id_of(row)), row);
  }
}

void Store::measure_rows(Member& own, const ShardSet& shards) {
  for (size_t table = 0; table < runs_.size(); ++table) {
    own.measured.clear();
    for (const backend::RowPair row : own.staged[table]) {
      if (shards[shard_of(RowIndex::id_of(row.target))]) own.measured.push_back(row);
    }
    const std::span<const backend::RowPair> rows = widen(own, table, own.measured);
    for (const auto& [parameter, segment] : runs_[table]) {
      if (const auto slot = program_.slot(optim::Stage::kGradient, parameter))
        device_.measure_rows(program_.updates()[parameter], segment, rows, own.sums, *slot);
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
      note_sightings(own, table);
      const std::span<const backend::RowPair> rows = widen(own, table, own.staged[table]);
      for (const auto& [parameter, segment] : runs_[table]) {
        if (!options_.optimizers[parameter].frozen)
          device_.update_rows(updates[parameter], segment, rows);
      }
      narrow(own, table);
    }
    admit_strangers(own);
  });
  erase_admitted();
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
      Member& own = members_[member];
      const size_t width = formats_[table].width;
      note_sightings(own, table);
      for (const auto [row, change] : widen(own, table, own.staged[table]))
        blend_planes(row, row, width, {row + width, row + formats_[table].whole}, change, share);
      narrow(own, table);
    }
  });
}

}  // namespace flotilla::table
