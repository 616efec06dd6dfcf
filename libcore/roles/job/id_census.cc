#include "roles/job/id_census.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"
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

// The distinct ids in `times` as many blocks of rows. They grow as a power of the blocks. The ids
// seen in one block give the exponent, and those seen in two how quickly it fades.
double extrapolate(const Frequencies& seen, double times) {
  if (seen.once == 0 || times <= 1) return seen.distinct;
  const double exponent = seen.once / seen.distinct;
  const double fading = std::max(1e-6, exponent - 1 + 2 * seen.twice / seen.once);
  return seen.distinct * std::exp(exponent * -std::expm1(-fading * std::log(times)) / fading);
}

void append_distinct(const data::Examples& rows, const TableLayout& table,
                     std::vector<uint64_t>& ids) {
  const auto before = std::ssize(ids);
  for (const size_t column : table.columns) {
    for (size_t cell = column; cell < rows.size * rows.sparse_width; cell += rows.sparse_width) {
      if (rows.present[cell] != 0) ids.push_back(rows.ids[cell]);
    }
  }
  for (size_t i = 0; i < rows.item_count(); ++i) {
    if (std::ranges::count(table.columns, rows.items[i].column) > 0)
      ids.push_back(rows.item_ids[i]);
  }
  std::sort(ids.begin() + before, ids.end());
  ids.erase(std::unique(ids.begin() + before, ids.end()), ids.end());
}

void count_batches(const Job& job, const data::Order& order, const data::Dataset& dataset,
                   const data::Patience& patience, IdCensus& census) {
  const auto lanes = data::open_lanes(dataset, order, std::array<size_t, 1>{0}, true, patience);
  data::Examples batch(dataset.recipe());
  std::vector<uint64_t> ids;
  const uint64_t steps =
      std::clamp<uint64_t>(order.rows() / order.batch_size(), 1, kBatchesCounted);
  for (uint64_t step = 0; step < steps; ++step) {
    batch.size = 0;
    lanes[0]->read(
        step, [](const data::BadRow& /*row*/) {}, batch);
    census.items += 1.0 * batch.item_count() / std::max<size_t>(1, batch.size) / steps;
    for (size_t table = 0; table < census.tables.size(); ++table) {
      ids.clear();
      append_distinct(batch, job.layout.tables[table], ids);
      census.tables[table].in_batch += 1.0 * ids.size() / steps;
    }
  }
}

// It counts blocks and not rows, since logs are often grouped by user or session.
void count_blocks(const Job& job, const data::Split& split, const data::Dataset& dataset,
                  const data::Patience& patience, const IdCensus::OnBadRow& on_bad_row,
                  IdCensus& census) {
  constexpr uint64_t kBlock = data::kRowsPerMark;
  const uint64_t blocks = (split.size() + kBlock - 1) / kBlock;
  const uint64_t sampled = std::min<uint64_t>(
      blocks, 2 + kSampledCells / (kBlock * (job.layout.sparse_columns + census.items)));
  std::vector<std::vector<uint64_t>> ids(census.tables.size());
  std::vector<uint64_t> rows;
  data::Examples block(dataset.recipe());
  data::Dataset::Cursor cursor(dataset, patience);
  std::vector<uint64_t> firsts(sampled);
  for (uint64_t i = 0; i < sampled; ++i) firsts[i] = permute(0, blocks, i) * kBlock;
  std::ranges::sort(firsts);
  for (const uint64_t first : firsts) {
    rows.clear();
    split.append_rows(first, std::min(kBlock, split.size() - first), rows);
    block.size = 0;
    for (const uint64_t row : rows) {
      try {
        cursor.read(row, block);
      } catch (const data::BadRow& bad) {
        on_bad_row(row, bad);
      }
    }
    census.sampled_rows += rows.size();
    for (size_t table = 0; table < ids.size(); ++table)
      append_distinct(block, job.layout.tables[table], ids[table]);
  }
  for (size_t table = 0; table < ids.size(); ++table) {
    census.tables[table].in_all = extrapolate(frequencies_of(ids[table]), 1.0 * blocks / sampled);
  }
}

}  // namespace

IdCensus IdCensus::of_data(const Job& job, const data::Dataset& training, const data::Order& order,
                           const data::Patience& patience, const OnBadRow& on_bad_row) {
  IdCensus census{.tables = std::vector<Table>(job.layout.tables.size()),
                  .data_rows = order.rows()};
  if (census.tables.empty()) return census;
  data::Order::Options one_lane = order.options();
  one_lane.lanes = 1;
  count_batches(job, {order.split(), one_lane, order.units()}, training, patience, census);
  count_blocks(job, order.split(), training, patience, on_bad_row, census);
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
    table.in_batch = std::min(table.in_batch, table.in_all);
  }
}

}  // namespace flotilla::roles
