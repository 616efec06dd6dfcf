#include "data/reader.h"

#include <cmath>

#include "base/hash.h"

namespace flotilla::data {
namespace {

// Each use of the seed has a stream of its own, as in order.cc.
constexpr uint64_t kHeldRowStream = 4;
constexpr uint64_t kNegativeStream = 5;

}  // namespace

Reader::Reader(const Recipe& recipe, const input::FileInfo& file, size_t number,
               const Patience& patience)
    : recipe_(recipe),
      number_(number),
      patience_(patience),
      table_(input::open_table({file, recipe.query, patience})),
      encoder_(recipe),
      filters_(recipe.purpose.rows != Purpose::Rows::kAll &&
               (recipe.options.filters_holdout() || recipe.options.keep_negatives < 1)) {
  const std::optional<std::string>& from = recipe.options.holdout_from;
  held_from_ = from ? read_cut(*from, recipe.options.time_format).value_or(INFINITY) : INFINITY;
}

template <class Action>
auto Reader::with_row(const Action& action) {
  try {
    return action(table_->cut());
  } catch (const BadCell& cell) {
    const BadRow row = table_->bad_cell(cell.column, cell.problem);
    if (cell.is_fatal) throw InputError("{}", row.what());
    throw BadRow(row);
  }
}

uint64_t Reader::lot(uint64_t seed) const {
  return draw(draw(seed, number_), stored_rows_);
}

// A row that is too bad to be placed is left to training, which reports it.
bool Reader::is_wanted() {
  const DataOptions& options = recipe_.options;
  const bool wants_held = recipe_.purpose.rows == Purpose::Rows::kHeld;
  const auto chance = [&](uint64_t stream) {
    return unit_interval(lot(draw(recipe_.purpose.seed, stream)));
  };
  if (stored_rows_ % kRowsPerMark == 0) patience_.beat();
  try {
    const bool is_held =
        recipe_.time
            ? with_row([&](const input::Row& row) { return encoder_.time(row); }) >= held_from_
            : options.filters_holdout() && chance(kHeldRowStream) < options.holdout;
    if (is_held || wants_held) return is_held == wants_held;
    return chance(kNegativeStream) < options.keep_negatives ||
           with_row([&](const input::Row& row) { return encoder_.label(row, 0); }) != 0;
  } catch (const BadRow&) {
    return !wants_held;
  }
}

bool Reader::next() {
  while (next_stored()) {
    if (!filters_ || is_wanted()) return true;
  }
  return false;
}

void Reader::parse(Examples& out) {
  with_row([&](const input::Row& row) { encoder_.append(row, out); });
}

std::string Reader::describe() {
  return with_row([&](const input::Row& row) { return encoder_.describe(row); });
}

void Reader::name_ids(size_t sparse_feature, const NamedId& visit) {
  with_row([&](const input::Row& row) {
    encoder_.name_ids(row, recipe_.sparse[sparse_feature], visit);
  });
}

void Reader::measure(std::vector<double>& out) {
  with_row([&](const input::Row& row) {
    if (recipe_.time) out.push_back(encoder_.time(row));
    for (const Recipe::Source& source : recipe_.unfitted) encoder_.measure(row, source, out);
  });
}

Extent Reader::count() {
  Extent extent{.is_random = table_->access() == input::Access::kRandom};
  const bool has_groups =
      table_->format == input::Format::kParquet || table_->format == input::Format::kOrc;
  const uint64_t spacing = extent.is_random || has_groups ? kRowsPerMark : kRowsPerPiece;
  for (uint64_t due = 0; next_stored(); extent.rows += !filters_ || is_wanted() ? 1 : 0) {
    if (stored_rows_ % kRowsPerMark == 0) patience_.beat();
    const std::optional<input::Place> place = extent.rows >= due ? table_->place() : std::nullopt;
    if (!place) continue;
    extent.marks.push_back({extent.rows, stored_rows_ - 1, *place});
    due = extent.rows + spacing;
  }
  return extent;
}

void Reader::seek(const Mark& mark, uint64_t until) {
  table_->seek(mark.place, until);
  stored_rows_ = mark.stored_row;
}

}  // namespace flotilla::data
