#include "data/dataset.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

namespace flotilla::data {

void Shape::add(const Extent& extent) {
  if (extent.rows == 0) return;
  is_random &= extent.is_random;
  units.push_back(rows);
  for (const Mark& mark : extent.marks) {
    const bool is_seam = !extent.is_random || mark.row % kRowsPerPiece == 0;
    if (is_seam && mark.row > 0 && mark.row < extent.rows) units.push_back(rows + mark.row);
  }
  rows += extent.rows;
}

Extent count_rows(const Recipe& recipe, const input::FileInfo& file, size_t number,
                  const Patience& patience) {
  Extent extent = Reader(recipe, file, number, patience).count();
  patience.beat();
  if (file.kind == input::FileInfo::Kind::kDisk)
    input::check_unchanged(file, recipe.options, patience);
  return extent;
}

Dataset::Dataset(std::shared_ptr<const Recipe> recipe, std::span<const DataFile> files)
    : recipe_(std::move(recipe)),
      files_(files),
      starts_{0},
      streamed_(std::make_shared<std::deque<std::atomic<uint64_t>>>()) {
  for (const DataFile& file : files_) {
    starts_.push_back(starts_.back() + file.extent.rows);
    is_random_ &= file.extent.is_random || file.extent.rows == 0;
    streamed_->emplace_back(kUnread);
  }
}

struct Dataset::Kept {
  std::atomic<bool> is_whole = false;  // And then it never changes.
  std::mutex mutex;
  std::optional<Examples> rows;  // With a blank for each bad one.
  std::map<uint64_t, BadRow> problems;
};

void Dataset::keep_in_memory() {
  kept_ = std::make_shared<std::vector<Kept>>(rows() / kRowsPerMark + 1);
}

const Dataset::Kept& Dataset::Cursor::kept(uint64_t row) {
  Kept& block = (*dataset_.kept_)[row / kRowsPerMark];
  if (block.is_whole) return block;
  const std::lock_guard lock(block.mutex);
  if (block.is_whole) return block;
  Examples& rows = block.rows.emplace(dataset_.recipe());
  const uint64_t first = row / kRowsPerMark * kRowsPerMark;
  for (uint64_t at = first; at < std::min(first + kRowsPerMark, dataset_.rows()); ++at) {
    try {
      parse(at, rows);
    } catch (const BadRow& bad) {
      block.problems.emplace(at, bad);
      rows.make_room();
      rows.close();
    }
  }
  block.is_whole = true;
  return block;
}

void Dataset::Cursor::read(uint64_t row, Examples& out) {
  if (!dataset_.kept_) return parse(row, out);
  const Kept& block = kept(row);
  if (block.problems.contains(row)) throw BadRow(block.problems.at(row));
  out.append(*block.rows, row % kRowsPerMark);
}

void Dataset::Cursor::move_to(uint64_t row) {
  const std::vector<uint64_t>& starts = dataset_.starts_;
  if (!reader_ || row < starts[file_] || row >= starts[file_ + 1]) {
    invariant(row < dataset_.rows());
    reader_.reset();
    file_ = static_cast<size_t>(std::ranges::upper_bound(starts, row) - starts.begin()) - 1;
  }
  const DataFile& file = dataset_.files_[file_];
  const input::Options& options = dataset_.recipe().options;
  const uint64_t wanted = row - starts[file_];
  const std::vector<Mark>& marks = file.extent.marks;
  const auto after = std::ranges::upper_bound(marks, wanted, {}, &Mark::row);
  if (!reader_ || (next_ > wanted && marks.empty())) {
    reader_.reset();
    input::check_unchanged(file, options, patience_);
    reader_ = std::make_unique<Reader>(dataset_.recipe(), file, file_, patience_);
    next_ = 0;
  } else if (file.kind == input::FileInfo::Kind::kDisk) {
    input::check_unchanged(file, options, patience_);
  }
  if (marks.empty() || (next_ <= wanted && next_ >= (after - 1)->row)) return;
  reader_->seek(*(after - 1), after != marks.end() ? after->place.offset : 0);
  next_ = (after - 1)->row;
}

// Only the end shows whether a checksum holds, and whether a command has succeeded.
void Dataset::Cursor::check_end() {
  const DataFile& file = dataset_.files_[file_];
  if (next_ < file.extent.rows) return;
  if (!file.extent.is_random && reader_->next())
    input::refuse_changed(file, dataset_.recipe().options);
  input::check_unchanged(file, dataset_.recipe().options, patience_);
}

void Dataset::Cursor::parse(uint64_t row, Examples& out) {
  // A step over a few held rows is no reason to look at the file again.
  constexpr uint64_t kNear = 16;
  const uint64_t ahead = row - dataset_.starts_[file_] - next_;
  if (!reader_ || ahead >= kNear || row >= dataset_.starts_[file_ + 1] || next_ % kRowsPerMark == 0)
    move_to(row);
  const DataFile& file = dataset_.files_[file_];
  for (; next_ <= row - dataset_.starts_[file_]; ++next_) {
    if (!reader_->next()) input::refuse_changed(file, dataset_.recipe().options);
  }
  try {
    reader_->parse(out);
  } catch (const BadRow&) {
    if (file.kind == input::FileInfo::Kind::kDisk)
      input::check_unchanged(file, dataset_.recipe().options, patience_);
    check_end();
    throw;
  }
  check_end();
}

}  // namespace flotilla::data
