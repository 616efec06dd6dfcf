// Parquet and ORC, through the plug-in. Rows are decoded only once one of them is cut.
#include <algorithm>

#include "base/plugin.h"
#include "input/arrow_plugin.h"
#include "input/formats.h"

namespace flotilla::input {
namespace {

class ColumnarTable final : public BinaryTable {
 public:
  ColumnarTable(const Opening& opening, std::unique_ptr<ColumnFile> columns)
      : BinaryTable(opening), columns_(std::move(columns)) {
    for (const uint64_t count : columns_->group_rows()) starts_.push_back(rows += count);
    for (size_t column = 0; column < constants.size(); ++column) {
      places_.push_back(rows > 0 ? locate(column, columns_->names(), file.path) : std::nullopt);
      if (places_.back()) needed_.push_back(*places_.back());
    }
    std::ranges::sort(needed_);
    for (size_t i = 0; i < kCutRows; ++i)
      cells_.insert(cells_.end(), constants.begin(), constants.end());
  }

  Row cut() override {
    if (row < cut_.first || row >= cut_.end) convert();
    return {.cells = current = cells_.data() + (row - cut_.first) * constants.size(),
            .decimal = beside_points(query.options.decimal)};
  }

  Access access() const override { return Access::kPieces; }
  std::optional<Place> place() const override {
    if (row < group_.first || row >= group_.end) group_ = group_at(row);
    return row == group_.first ? std::optional(Place{row}) : std::nullopt;
  }
  std::vector<std::string> names() const override { return columns_->names(); }

 private:
  static constexpr size_t kCutRows = 64;  // Their cells stay in the cache.

  struct Span {
    uint64_t first = 0;
    uint64_t end = 0;
    size_t group = 0;
  };

  Span group_at(uint64_t number) const {
    const auto after = std::ranges::upper_bound(starts_, number);
    return {*(after - 1), *after, static_cast<size_t>(after - 1 - starts_.begin())};
  }

  void convert() {
    const Span group = group_at(row);
    if (!has_started_ || group.group != batch_.group || row < batch_.first) {
      if (!needed_.empty()) columns_->start(group.group, needed_);
      has_started_ = true;
      batch_ = {group.first, needed_.empty() ? group.end : group.first, group.group};
    }
    while (row >= batch_.end) {
      const size_t count = columns_->next_batch();
      if (count == 0)
        throw InputError("{} is damaged: it has fewer rows than it says; copy it again", file.path);
      batch_ = {batch_.end, batch_.end + count, group.group};
      patience.beat();
    }
    memory_.release();
    cut_ = {row, std::min<uint64_t>(row + kCutRows, batch_.end)};
    for (size_t column = 0; column < places_.size(); ++column) {
      if (!places_[column]) continue;
      columns_->fill(*places_[column], {row - batch_.first, cut_.end - row, &cells_[column],
                                        places_.size(), query.most_items, &memory_});
    }
  }

  const std::unique_ptr<ColumnFile> columns_;
  std::vector<uint64_t> starts_{0};  // Of each group, and the total.
  std::vector<std::optional<size_t>> places_;
  std::vector<size_t> needed_;
  mutable Span group_;
  bool has_started_ = false;
  Span batch_;
  Span cut_;
  std::vector<Cell> cells_;
  std::pmr::monotonic_buffer_resource memory_;
};

}  // namespace

const ArrowPlugin& load_arrow_plugin(const std::string& path) {
  try {
    static const auto* const plugin = static_cast<const ArrowPlugin*>(
        load_plugin({"arrow", "Arrow", "FLOTILLA_ARROW_PLUGIN",
                     "install flotilla-arrow, or run deploy/build where pip can fetch pyarrow"}));
    return *plugin;
  } catch (const InputError& error) {
    throw InputError("{} needs Apache Arrow, but {}", path, error.what());
  }
}

std::unique_ptr<Table> open_columnar(const Opening& opening, std::unique_ptr<Stream> stream,
                                     Format format) {
  const ArrowPlugin& plugin = load_arrow_plugin(opening.file.path);
  auto bytes = open_whole(std::move(stream), opening.file, opening.query.options, opening.patience);
  return std::make_unique<ColumnarTable>(
      opening, plugin.open_columns(std::move(bytes), opening.file.path, format));
}

}  // namespace flotilla::input
