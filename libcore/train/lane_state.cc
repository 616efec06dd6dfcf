#include "train/lane_state.h"

#include <algorithm>
#include <utility>

#include "train/lane_sum.h"

namespace flotilla::train {

using table::PieceHeader;

std::unique_ptr<LaneState> LaneState::make(const Options& options) {
  return options.step.local_sgd ? make_local_sgd(options) : make_compressor(options);
}

LaneState::LaneState(const Options& options, Layout own,
                     const std::vector<optim::Optimizer>& optimizers)
    : lanes(options.lanes), layout_(std::move(own)) {
  for (size_t lane = lanes.first; lane < lanes.end; ++lane) {
    copies_.emplace_back(layout_, options.device,
                         Replica::Options{.optimizers = optimizers,
                                          .has_shadow = true,
                                          .fuses_updates = options.step.fuses_updates});
    gradients_.emplace_back(options.device, layout_.dense_size,
                            "a lane's gradient of the dense weights");
  }
}

void LaneState::give_pieces(const table::PieceSink& sink, Pulse& pulse) {
  Buffer<std::byte> bytes;
  Buffer<std::byte> marked;
  for (size_t lane = lanes.first; lane < lanes.end; ++lane) {
    const auto give = [&](std::span<const std::byte> given) {
      bytes.reset(given.size());
      std::ranges::copy(given, bytes.data());
      table::Piece block = table::Piece::view(bytes.span());
      block.header.kind = PieceHeader::Kind::kLaneBlock;
      block.header.offset |= uint64_t{lane} << PieceHeader::kLaneShift;
      std::ranges::copy(block.values, table::Piece::make(block.header, marked).values.begin());
      sink(marked.span());
    };
    copy(lane).give_pieces(give, pulse);
  }
}

void LaneState::absorb(const table::Piece& piece) {
  const uint64_t lane = piece.header.offset >> PieceHeader::kLaneShift;
  if (piece.header.kind != PieceHeader::Kind::kLaneBlock || lane < lanes.first || lane >= lanes.end)
    return;
  table::Piece block = piece;
  block.header.kind = PieceHeader::Kind::kBlock;
  block.header.offset -= lane << PieceHeader::kLaneShift;
  copy(lane).absorb(block);
}

void LaneState::count(Counters& counters) const {
  for (const Replica& each : copies_) each.count(counters);
  counters.erase("early_updates");
}

void LaneState::start(const Workplace& work, Footing footing) {
  if (footing == Footing::kBehind) commit();
  is_staged_ = changes_ = false;
  adopt(work, footing);
  join(work);
}

void LaneState::stage(const Workplace& work, Team& team, uint64_t examples) {
  const double share = static_cast<double>(examples) / static_cast<double>(work.lanes);
  changes_ = examples > 0;
  if (changes_) {
    begin_step(work);
    team.run([&](size_t member) {
      for (size_t lane = lanes.first + member; lane < lanes.end; lane += team.size())
        advance_lane(work, lane, share);
    });
  }
  is_staged_ = true;
  changes_ ? combine(work, share) : await_others(work);
}

void LaneState::commit() {
  is_staged_ = false;
  if (!std::exchange(changes_, false)) return;
  for (Replica& each : copies_) each.commit(false);
}

void LaneState::await_others(const Workplace& work) {
  uint64_t word = 0;
  if (work.reducer != nullptr) work.reducer->sum_words({&word, 1});
}

void LaneState::sum_gradients(const Workplace& work, Run run) {
  terms_.clear();
  for (size_t lane = lanes.first; lane < lanes.end; ++lane)
    terms_.push_back({lane, 1, gradient(lane) + run.offset});
  sum_over_lanes(work, terms_, run.size);
}

}  // namespace flotilla::train
