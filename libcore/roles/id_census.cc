#include "roles/id_census.h"

#include <algorithm>
#include <cmath>

#include "data/lane_stream.h"

namespace flotilla::roles {
namespace {

constexpr size_t kSampledCells = 8 << 20;
constexpr size_t kBatchesCounted = 16;

struct Frequencies {
  double distinct = 0;
  double once = 0;
  double twice = 0;
};

Frequencies frequencies_of(std::span<uint64_t> ids) {
  std::ranges::sort(ids);
  Frequencies counts;
  for (size_t first = 0, end = 0; first < ids.size(); first = end) {
    while (end < ids.size() && ids[end] == ids[first]) ++end;
    counts.distinct += 1;
    counts.once += end - first == 1 ? 1 : 0;
    counts.twice += end - first == 2 ? 1 : 0;
  }
  return counts;
}

// The distinct ids in `times` as many rows. They grow as a power of the rows. The ids seen once
// give the exponent, and those seen twice how quickly it fades.
double extrapolate(const Frequencies& seen, double times) {
  if (seen.once == 0 || times <= 1) return seen.distinct;
  const double exponent = seen.once / seen.distinct;
  const double fading = std::max(1e-6, exponent - 1 + 2 * seen.twice / seen.once);
  return seen.distinct * std::exp(exponent * -std::expm1(-fading * std::log(times)) / fading);
}

}  // namespace

IdCensus IdCensus::of_data(const Job& job, const data::Dataset& training, size_t batch_size) {
  const Layout& layout = job.layout;
  const auto seed = static_cast<uint64_t>(job.trainer.seed);
  const data::Order order(data::Split(training.rows(), job.data.holdout, seed),
                          {1, batch_size, static_cast<uint64_t>(job.trainer.shuffle_window), seed});
  IdCensus census{.tables = std::vector<Table>(layout.tables.size()), .data_rows = order.rows()};
  if (layout.tables.empty()) return census;

  data::Dataset::Cursor cursor(training, job.data);
  data::LaneStream lane(order, job.data, 0);
  data::Examples batch(job.data);
  std::vector<std::vector<uint64_t>> ids(layout.tables.size());
  const uint64_t steps = std::min<uint64_t>(
      order.steps_per_epoch(), 1 + kSampledCells / (batch_size * layout.sparse_columns));
  const uint64_t counted = std::clamp<uint64_t>(order.rows() / batch_size, 1, kBatchesCounted);
  for (uint64_t step = 0; step < steps; ++step) {
    batch.size = 0;
    lane.read(
        step, cursor, [](const data::BadRow& /*row*/) {}, batch);
    for (size_t table = 0; table < ids.size(); ++table) {
      const size_t before = ids[table].size();
      for (const size_t column : layout.tables[table].columns) {
        for (size_t row = 0; row < batch.size; ++row) {
          const size_t cell = row * batch.sparse_width + column;
          if (batch.present[cell] != 0) ids[table].push_back(batch.ids[cell]);
        }
      }
      if (step >= counted) continue;
      census.tables[table].in_batch +=
          frequencies_of(std::span(ids[table]).subspan(before)).distinct / std::min(counted, steps);
    }
  }
  census.sampled_rows = std::min(order.rows(), steps * batch_size);
  for (size_t table = 0; table < ids.size(); ++table) {
    census.tables[table].in_all =
        extrapolate(frequencies_of(ids[table]), 1.0 * order.rows() / census.sampled_rows);
  }
  return census;
}

IdCensus IdCensus::at_worst(const Layout& layout, size_t batch_size) {
  IdCensus census;
  for (const TableLayout& table : layout.tables) {
    const auto cells = static_cast<double>(batch_size * table.columns.size());
    census.tables.push_back({cells, cells});
  }
  return census;
}

double IdCensus::table_rows() const {
  double rows = 0;
  for (const Table& table : tables) rows += table.in_all;
  return rows;
}

void IdCensus::scale_to(double rows) {
  const double before = table_rows();
  for (Table& table : tables) {
    table.in_all = before > 0 ? table.in_all * rows / before : rows / tables.size();
  }
}

}  // namespace flotilla::roles
