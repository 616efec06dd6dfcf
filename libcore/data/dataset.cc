#include "data/dataset.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>

namespace flotilla::data {
namespace {

[[noreturn]] void refuse_changed(const DataFile& file) {
  throw InputError("{} changed while it was being read; train on files that are complete",
                   file.path.string());
}

}  // namespace

std::vector<DataFile> find_files(const std::vector<std::string>& patterns, const std::string& key) {
  std::vector<DataFile> files;
  for (const std::string& pattern : patterns) {
    const std::vector<Path> paths = list_files(pattern);
    if (paths.empty()) {
      throw InputError(
          "{}: no file matches {}; correct the path, which in a job file is relative to that file",
          key, pattern);
    }
    for (const Path& path : paths) {
      std::error_code error;
      const auto status = std::filesystem::status(path, error);
      if (error) throw_file_error("read", path, error.value());
      if (!std::filesystem::is_regular_file(status)) {
        throw InputError(
            "{}: {} is not a regular file; rows are read more than once, so save "
            "them to a file",
            key, path.string());
      }
      files.push_back({path, File::open(path).size()});
    }
  }
  return files;
}

void count_rows(DataFile& file, const DataOptions& options, Pulse& pulse) {
  const auto reader = open_reader(file.path, options, Labels::kRequired);
  file.marks.clear();
  for (file.rows = 0; reader->next(); ++file.rows) {
    if (file.rows % kRowsPerMark != 0) continue;
    file.marks.push_back(reader->mark());
    pulse.beat();
  }
  if (File::open(file.path).size() != file.bytes) refuse_changed(file);
}

Dataset::Dataset(std::vector<DataFile> files) : files_(std::move(files)), starts_{0} {
  for (const DataFile& file : files_) starts_.push_back(starts_.back() + file.rows);
}

struct Dataset::Kept {
  std::atomic<bool> is_whole = false;  // And then it never changes.
  std::mutex mutex;
  std::optional<Examples> rows;  // With a blank for each bad one.
  std::map<uint64_t, std::string> problems;
};

void Dataset::keep_in_memory() {
  kept_ = std::make_shared<std::vector<Kept>>(rows() / kRowsPerMark + 1);
}

const Dataset::Kept& Dataset::Cursor::kept(uint64_t row) {
  Kept& block = (*dataset_.kept_)[row / kRowsPerMark];
  if (block.is_whole) return block;
  const std::lock_guard lock(block.mutex);
  if (block.is_whole) return block;
  Examples& rows = block.rows.emplace(options_);
  const uint64_t first = row / kRowsPerMark * kRowsPerMark;
  for (uint64_t at = first; at < std::min(first + kRowsPerMark, dataset_.rows()); ++at) {
    try {
      parse(at, rows);
    } catch (const BadRow& bad) {
      block.problems[at] = bad.what();
      rows.make_room();
      ++rows.size;
    }
  }
  block.is_whole = true;
  return block;
}

void Dataset::Cursor::read(uint64_t row, Examples& out) {
  if (!dataset_.kept_) return parse(row, out);
  const Kept& block = kept(row);
  if (block.problems.contains(row)) throw BadRow("{}", block.problems.at(row));
  out.append(*block.rows, row % kRowsPerMark);
}

void Dataset::Cursor::parse(uint64_t row, Examples& out) {
  const std::vector<uint64_t>& starts = dataset_.starts_;
  const bool reopens = !reader_ || row < starts[file_] || row >= starts[file_ + 1];
  if (reopens) {
    invariant(row < dataset_.rows());
    file_ =
        static_cast<size_t>(std::upper_bound(starts.begin(), starts.end(), row) - starts.begin()) -
        1;
    reader_ = open_reader(dataset_.files_[file_].path, options_, Labels::kRequired);
    next_ = 0;
  }
  const DataFile& file = dataset_.files_[file_];
  const uint64_t wanted = row - starts[file_];
  const uint64_t marked = wanted / kRowsPerMark * kRowsPerMark;
  const bool seeks = next_ > wanted || next_ < marked;
  if (seeks) {
    const size_t block = marked / kRowsPerMark;
    reader_->seek(file.marks[block],
                  block + 1 < file.marks.size() ? file.marks[block + 1].offset : file.bytes);
    next_ = marked;
  }
  if (reopens || seeks || next_ % kRowsPerMark == 0) {
    std::error_code error;
    if (std::filesystem::file_size(file.path, error) != file.bytes) refuse_changed(file);
  }
  for (; next_ <= wanted; ++next_) {
    if (!reader_->next()) refuse_changed(file);
  }
  reader_->parse(out);
}

}  // namespace flotilla::data
