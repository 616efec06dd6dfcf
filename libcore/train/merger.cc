#include "train/merger.h"

#include <algorithm>

#include "train/exchange.h"

namespace flotilla::train {

void Parcel::fill(const Layout& layout, const Batch& batch, const ps::Client::Push& push) {
  const table::Keys keys = batch.keys->all_keys();
  part = {batch.lane, batch.step, 1, batch.account};
  counts.assign(keys.counts.begin(), keys.counts.end());
  ids.assign(keys.ids.begin(), keys.ids.end());
  rows.assign(push.rows + batch.keys->rows_start(0), push.rows + batch.keys->row_floats());
  dense.assign(push.dense, push.dense + layout.dense_size);
  stats.assign(push.stats.begin(), push.stats.end());
}

void Merger::add_rows(std::span<const std::unique_ptr<Parcel>> parcels) {
  sources_.clear();
  for (const auto& parcel : parcels) sources_.push_back({parcel->counts, parcel->ids});
  keys_.unite(sources_);
  rows_.reset_to_zeros(keys_.row_floats());
  const uint32_t* place = keys_.places();
  for (const auto& parcel : parcels) {
    const float* row = parcel->rows.data();
    for (size_t bin = 0; bin < parcel->counts.size(); ++bin) {
      const size_t width = work_.layout.tables[bin % work_.layout.tables.size()].width;
      pairs_.clear();
      for (uint32_t i = 0; i < parcel->counts[bin]; ++i, row += width)
        pairs_.push_back({rows_.data() + *place++, row});
      backend::cpu_device().add_rows(pairs_, width);
    }
  }
}

void Merger::push(std::span<const std::unique_ptr<Parcel>> parcels, bool averages) {
  add_rows(parcels);
  Parcel& sum = *parcels[0];
  parts_.assign(1, sum.part);
  size_t filled = sum.part.account.examples > 0 ? 1 : 0;
  for (const auto& parcel : parcels.subspan(1)) {
    backend::cpu_device().add({parcel->dense.data(), 1, sum.dense.size()},
                              {sum.dense.data(), 1, sum.dense.size()});
    data::add_words(parcel->stats, sum.stats);
    filled += parcel->part.account.examples > 0 ? 1 : 0;
    const auto part = std::ranges::find(parts_, parcel->part.lane, &ps::Part::lane);
    if (part == parts_.end()) {
      parts_.push_back(parcel->part);
    } else {
      ++part->batches;
      part->account += parcel->part.account;
    }
  }
  work_.client->push(ticket_, keys_,
                     {.step = sum.part.step,
                      .lane = sum.part.lane,
                      .rows = rows_.data(),
                      .dense = sum.dense.data(),
                      .dense_lanes = 1,
                      .stats = sum.stats,
                      .parts = parts_,
                      .weight = averages ? 1 : std::max<size_t>(1, filled)});
}

void Merger::wait() {
  if (!work_.client->wait(ticket_)) refuse_diverged("gradient", parts_[0].step);
}

}  // namespace flotilla::train
