#include "train/replica.h"

#include <algorithm>
#include <utility>

namespace flotilla::train {

backend::Planes Replica::Copy::at(size_t offset) const {
  const auto shifted = [&](const backend::Array<float>& plane) {
    return plane.data() != nullptr ? plane.data() + offset : nullptr;
  };
  return {shifted(weights), shifted(state[0]), shifted(state[1])};
}

Replica::Replica(const Layout& layout, const backend::Device& device, Options options)
    : layout_(layout),
      device_(device),
      options_(std::move(options)),
      runs_(layout.dense_runs(Home::kWorkers)),
      updates_(device, layout.parameters.size(), "the optimizers' settings") {
  const std::vector<optim::Optimizer>& optimizers = options_.optimizers;
  size_t states = 0;
  for (size_t p = 0; p < layout.parameters.size(); ++p) {
    const Parameter& parameter = layout.parameters[p];
    if (parameter.sparse || parameter.home != Home::kWorkers) continue;
    states = std::max(states, optimizers[p].state_size());
    if (stretches_.empty() || optimizers[stretches_.back().parameter] != optimizers[p] ||
        stretches_.back().run.offset + stretches_.back().run.size != parameter.offset) {
      stretches_.push_back({{parameter.offset, 0}, p});
    }
    stretches_.back().run.size += parameter.run().size;
  }
  for (Copy& copy : std::span(copies_).first(has_shadow() ? 2 : 1)) {
    copy.weights.reserve(device, layout.dense_size, "the dense weights");
    for (backend::Array<float>& plane : std::span(copy.state).first(states)) {
      plane.reserve(device, layout.dense_size, "the optimizer's state for the dense weights");
    }
  }
}

void Replica::read_from(table::Store& store, Pulse& pulse) {
  for (size_t b = 0; b < store.dense().blocks().size(); ++b) {
    const std::span<float> values = store.dense().weights(b);
    device_.transfer(weights() + store.dense().blocks()[b].start(layout_), values.data(),
                     values.size_bytes());
  }
  for (size_t t = 0; tables() != nullptr && t < layout_.tables.size(); ++t) {
    constexpr size_t kRowsAtOnce = 1 << 16;
    std::vector<uint64_t> ids;
    std::vector<float> rows;
    const auto put = [&] {
      tables()->put(device_, t, ids, rows);
      ids.clear();
      rows.clear();
      pulse.beat();
    };
    store.for_each_row(t, [&](uint64_t id, const float* row) {
      ids.push_back(id);
      rows.insert(rows.end(), row, row + layout_.tables[t].width);
      if (ids.size() == kRowsAtOnce) put();
    });
    put();
  }
  device_.finish();
}

void Replica::write_to(table::Store& store, Pulse& pulse) {
  for (size_t b = 0; b < store.dense().blocks().size(); ++b) {
    const std::span<float> values = store.dense().weights(b);
    device_.transfer(values.data(), weights() + store.dense().blocks()[b].start(layout_),
                     values.size_bytes());
  }
  for (size_t t = 0; tables() != nullptr && t < layout_.tables.size(); ++t) {
    const size_t width = layout_.tables[t].width;
    tables()->get_all(device_, t, width,
                      [&](std::span<const uint64_t> ids, std::span<const float> rows) {
                        for (size_t i = 0; i < ids.size(); ++i)
                          std::copy_n(&rows[i * width], width, store.row(t, ids[i]));
                        pulse.beat();
                      });
  }
  device_.finish();
}

std::vector<float*> Replica::planes() const {
  std::vector<float*> found{weights()};
  for (const backend::Array<float>& plane : copies_[live_].state) {
    if (plane.data() != nullptr) found.push_back(plane.data());
  }
  return found;
}

void Replica::give_pieces(const table::PieceSink& sink, Pulse& pulse) {
  using Kind = table::PieceHeader::Kind;
  const auto narrow = [](size_t number) { return static_cast<uint32_t>(number); };
  Buffer<std::byte> bytes;
  for (const table::Block& block :
       table::dense_blocks(layout_, table::ShardSet().set(), Home::kWorkers)) {
    const size_t count = 1 + options_.optimizers[block.parameter].state_size();
    const auto piece = table::Piece::make(
        {Kind::kBlock, narrow(block.parameter), block.offset, narrow(block.size), narrow(count)},
        bytes);
    for (size_t plane = 0; plane < count; ++plane) {
      device_.transfer(&piece.values[plane * block.size], planes()[plane] + block.start(layout_),
                       block.size * sizeof(float));
    }
    device_.finish();
    sink(bytes.span());
    pulse.beat();
  }
  for (size_t t = 0; tables() != nullptr && t < layout_.tables.size(); ++t) {
    const size_t floats = tables()->row_floats(t);
    const auto give = [&](std::span<const uint64_t> ids, std::span<const float> rows) {
      for (size_t first = 0, count = 0; first < ids.size(); first += count) {
        count = std::min(table::piece_rows(floats), ids.size() - first);
        const auto piece =
            table::Piece::make({Kind::kRows, narrow(t), 0, narrow(count), narrow(floats)}, bytes);
        std::ranges::copy(ids.subspan(first, count), piece.ids.begin());
        std::ranges::copy(rows.subspan(first * floats, count * floats), piece.values.begin());
        sink(bytes.span());
      }
      pulse.beat();
    };
    tables()->get_all(device_, t, floats, give);
  }
}

void Replica::absorb(const table::Piece& piece) {
  const size_t number = piece.header.number;
  if (piece.header.kind == table::PieceHeader::Kind::kRows) {
    if (tables() == nullptr) return;
    piece.require(number < layout_.tables.size() ? tables()->row_floats(number) : SIZE_MAX,
                  piece.ids.size());
    return tables()->put(device_, number, piece.ids, piece.values);
  }
  if (number >= layout_.parameters.size()) return;
  const Parameter& parameter = layout_.parameters[number];
  const size_t offset = piece.header.offset;
  if (parameter.sparse || parameter.home != Home::kWorkers || offset >= parameter.size()) return;
  const size_t size = std::min(table::kBlockFloats, parameter.size() - offset);
  piece.require(1 + options_.optimizers[number].state_size(), size);
  for (size_t plane = 0; plane < piece.header.floats; ++plane) {
    device_.transfer(planes()[plane] + parameter.offset + offset, &piece.values[plane * size],
                     size * sizeof(float));
  }
  device_.finish();
}

void Replica::record(std::optional<size_t> lane, const data::Account& account) {
  for (size_t each = 0; each < ledger_.lanes.size(); ++each) {
    ledger_.lanes[each].batches += each == lane.value_or(each) ? 1 : 0;
  }
  ledger_.lanes[lane.value_or(0)].account += account;
}

void Replica::prepare(const backend::Device& queue, uint64_t examples) {
  prepared_.clear();
  for (const optim::Optimizer& optimizer : options_.optimizers) {
    prepared_.push_back(optimizer.update(ledger_.updates + 1, examples));
  }
  queue.transfer(updates_.data(), prepared_.data(), std::span(prepared_).size_bytes());
}

void Replica::update(const backend::Device& queue, Run part, const float* gradient,
                     const uint32_t* veto) const {
  for (const auto& [run, parameter] : stretches_) {
    const size_t first = std::max(run.offset, part.offset);
    const size_t end = std::min(run.offset + run.size, part.offset + part.size);
    if (first >= end) continue;
    queue.update({updates() + parameter, veto, gradient + first, copies_[live_].at(first),
                  copies_[has_shadow() ? 1 - live_ : live_].at(first), end - first});
  }
}

void Replica::count(Counters& counters) const {
  if (has_shadow()) counters["early_updates"] = early_commits_;
}

void Replica::commit(bool updated_early) {
  early_commits_ += updated_early ? 1 : 0;
  ++ledger_.updates;
  if (has_shadow()) live_ = 1 - live_;
}

}  // namespace flotilla::train
