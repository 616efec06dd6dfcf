#include "train/replica.h"

#include <algorithm>
#include <utility>

namespace flotilla::train {

Replica::Replica(const Layout& layout, const backend::Device& device, Options options)
    : layout_(layout),
      device_(device),
      options_(std::move(options)),
      runs_(layout.dense_runs(Home::kWorkers)),
      program_(layout, options_.optimizers),
      updates_(device, layout.parameters.size(), "the optimizers' settings") {
  const std::vector<optim::Optimizer>& optimizers = options_.optimizers;
  for (size_t p = 0; p < layout.parameters.size(); ++p) {
    const Parameter& parameter = layout.parameters[p];
    if (parameter.sparse || parameter.home != Home::kWorkers) continue;
    state_planes_ = std::max(state_planes_, optimizers[p].state_size());
    if (stretches_.empty() || !program_.are_alike(stretches_.back().parameter, p) ||
        stretches_.back().run.offset + stretches_.back().run.size != parameter.offset) {
      stretches_.push_back({{parameter.offset, 0}, p});
    }
    stretches_.back().run.size += parameter.run().size;
  }
  for (Copy& copy : std::span(copies_).first(has_shadow() ? 2 : 1)) {
    copy.weights.reserve(device, layout.dense_size, "the dense weights");
    copy.state.reserve(device, state_planes_ * layout.dense_size,
                       "the optimizer's state for the dense weights");
  }
}

backend::Planes Replica::planes_of(size_t copy, size_t offset) const {
  return backend::Planes{copies_[copy].weights.data(), copies_[copy].state.data(),
                         layout_.dense_size}
      .shifted(offset);
}

void Replica::read_from(table::Store& store, Pulse& pulse) {
  const bool has_state = !store.program().optimizers().empty();
  for (size_t b = 0; b < store.dense().blocks().size(); ++b) {
    const table::Block& block = store.dense().blocks()[b];
    const std::span<float> state = store.dense().state(b);
    for (size_t plane = 0; plane <= state.size() / block.size; ++plane) {
      const float* values =
          plane == 0 ? store.dense().weights(b).data() : &state[(plane - 1) * block.size];
      device_.transfer(planes()[plane] + block.start(layout_), values, block.size * sizeof(float));
    }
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
      for (size_t i = 0; has_state && i < layout_.tables[t].parameters.size(); ++i) {
        for (const Run run : store.state_runs(layout_.tables[t].parameters[i]))
          rows.insert(rows.end(), row + run.offset, row + run.offset + run.size);
      }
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
                        store.edit_rows(t, ids, table::Store::Unknown::kCreateBlank,
                                        [&](size_t i, float* row, table::Mark& /*mark*/) {
                                          std::copy_n(&rows[i * width], width, row);
                                        });
                        pulse.beat();
                      });
  }
  device_.finish();
}

std::vector<float*> Replica::planes() const {
  std::vector<float*> found{weights()};
  for (size_t plane = 0; plane < state_planes_; ++plane)
    found.push_back(copies_[live_].state.data() + plane * layout_.dense_size);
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

void Replica::write_whole_to(table::Store& store, Pulse& pulse) {
  table::PieceCodec codec(store);
  Buffer<std::byte> bytes;
  const auto absorb = [&](std::span<const std::byte> piece) {
    bytes.reset(piece.size());
    std::ranges::copy(piece, bytes.data());
    codec.absorb(table::Piece::view(bytes.span()), store.shards());
  };
  give_pieces(absorb, pulse);
  store.set_updates(ledger_.updates);
}

void Replica::absorb(const table::Piece& piece) {
  const size_t number = piece.header.number;
  if (piece.header.has_rows()) {
    if (tables() == nullptr) return;
    piece.require(number < layout_.tables.size() ? tables()->row_floats(number) : SIZE_MAX,
                  piece.ids.size());
    const size_t floats = piece.header.row_floats();
    for (size_t i = 1; floats < piece.header.floats && i < piece.ids.size(); ++i)
      std::copy_n(&piece.values[i * piece.header.floats], floats, &piece.values[i * floats]);
    return tables()->put(device_, number, piece.ids, piece.values.first(piece.ids.size() * floats));
  }
  if (piece.header.kind != table::PieceHeader::Kind::kBlock || number >= layout_.parameters.size())
    return;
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

void Replica::record(std::optional<size_t> lane, const data::Account& account,
                     std::span<const uint64_t> stats) {
  data::add_words(stats, ledger_.stats);
  for (size_t each = 0; each < ledger_.lanes.size(); ++each) {
    ledger_.lanes[each].batches += each == lane.value_or(each) ? 1 : 0;
  }
  ledger_.lanes[lane.value_or(0)].account += account;
}

void Replica::upload_updates(const backend::Device& queue) {
  queue.transfer(updates_.data(), program_.updates().data(), program_.updates().size_bytes());
}

void Replica::prepare(const backend::Device& queue, double examples, const optim::Horizon& horizon,
                      const data::Ledger& before) {
  program_.begin(before.updates + 1, before.updates, examples > 0 ? examples : 1,
                 {before.step(), before.total().examples, horizon});
  upload_updates(queue);
}

// The runs are a store's blocks, so a parameter has the same norm in either home.
void Replica::measure(optim::Stage stage, const float* gradient, optim::Sums& sums) {
  const auto for_measured = [&](const auto& visit) {
    size_t first = 0;
    for (size_t p = 0; p < layout_.parameters.size(); ++p) {
      const Parameter& own = layout_.parameters[p];
      if (own.sparse || own.home != Home::kWorkers || !program_.slot(stage, p)) continue;
      const size_t runs = (own.size() + backend::kMeasuredFloats - 1) / backend::kMeasuredFloats;
      visit(p, own, std::exchange(first, first + runs), runs);
    }
    return first;
  };
  squares_.reserve(
      device_, layout_.dense_size / backend::kMeasuredFloats + layout_.parameters.size(), "norms");
  const size_t count =
      for_measured([&](size_t p, const Parameter& own, size_t first, size_t /*runs*/) {
        device_.measure({.update = updates() + p,
                         .gradient = gradient + own.offset,
                         .from = planes_of(live_, own.offset),
                         .size = own.size()},
                        stage, squares_.device() + first);
      });
  squares_.download(device_, 0, count);
  device_.finish();
  for_measured([&](size_t p, const Parameter& /*own*/, size_t first, size_t runs) {
    for (const optim::Squares each : std::span(squares_.host() + first, runs))
      program_.add(stage, p, each, sums);
  });
}

void Replica::measure_tables(const backend::GpuTables::Batch& batch, const float* d_rows,
                             optim::Sums& sums) {
  const auto& optimizers = options_.optimizers;
  const auto first = std::ranges::find_if(optimizers, &optim::Optimizer::clips_global_norm);
  if (first == optimizers.end()) return;
  const size_t slot =
      *program_.slot(optim::Stage::kGradient, static_cast<size_t>(first - optimizers.begin()));
  const size_t cells = batch.count(layout_.sparse_columns);
  row_squares_.reserve(device_, cells, "norms");
  tables()->measure(device_, batch, d_rows, updates(), row_squares_.device());
  row_squares_.download(device_, 0, cells);
  device_.finish();
  for (const float each : std::span(row_squares_.host(), cells)) sums.add(slot, each);
}

void Replica::settle(optim::Stage stage, const optim::Sums& totals) {
  program_.settle(stage, totals);
  upload_updates(device_);
}

void Replica::update(const backend::Device& queue, Run part, const float* gradient,
                     const uint32_t* veto) const {
  thread_local std::vector<backend::DenseUpdate> listed;
  listed.clear();
  for (const auto& [run, parameter] : stretches_) {
    const size_t first = std::max(run.offset, part.offset);
    const size_t end = std::min(run.offset + run.size, part.offset + part.size);
    if (first >= end || (options_.optimizers[parameter].frozen && !has_shadow())) continue;
    listed.push_back({updates() + parameter, veto, gradient + first, planes_of(live_, first),
                      planes_of(next(), first), end - first});
  }
  const size_t together = options_.fuses_updates ? listed.size() : 1;
  for (size_t first = 0; first < listed.size(); first += together, ++calls_)
    queue.update(std::span(listed).subspan(first, together));
}

void Replica::count(Counters& counters) const {
  if (has_shadow()) counters["early_updates"] = early_commits_;
  if (calls_ > 0) counters["optimizer_calls"] += calls_;
}

void Replica::commit(bool updated_early) {
  early_commits_ += updated_early ? 1 : 0;
  ++ledger_.updates;
  live_ = next();
}

}  // namespace flotilla::train
