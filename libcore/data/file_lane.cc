// A lane that takes whole files, one after another, with no count of their rows.
#include <algorithm>
#include <map>

#include "base/hash.h"
#include "data/lane_stream.h"

namespace flotilla::data {
namespace {

class FileLane final : public LaneStream {
 public:
  FileLane(const Dataset& dataset, const Order& order, size_t lane, const Patience& patience)
      : dataset_(dataset),
        order_(order),
        lane_(lane),
        patience_(patience),
        window_(dataset.recipe()) {
    for (size_t file = lane - order.options().first_lane; file < dataset.files().size();
         file += order.lanes())
      files_.push_back(file);
  }

  Account read(uint64_t step, const OnBadRow& on_bad_row, Examples& batch) override {
    while (!steps_ && step >= end_step_) take_window(step);
    Account account;
    const uint64_t first =
        step < end_step_ ? (step - first_step_) * order_.batch_size() : sequence_.size();
    for (uint64_t i = first; i < std::min<uint64_t>(first + order_.batch_size(), sequence_.size());
         ++i) {
      const uint32_t place = sequence_[i];
      account.add_row(window_epoch_, window_.rows[place]);
      if (const auto bad = problems_.find(place); bad == problems_.end()) {
        batch.append(window_, place);
        batch.rows[batch.size - 1] = window_.rows[place];
        ++account.examples;
      } else if (window_epoch_ == 0) {
        ++account.bad_rows;
        on_bad_row(bad->second);
      }
    }
    return account;
  }

  std::optional<uint64_t> steps() const override { return steps_; }

 private:
  static constexpr int kRowBits = 40;

  uint64_t steps_for(uint64_t rows) const {
    return (rows + order_.batch_size() - 1) / order_.batch_size();
  }
  size_t current_file() const {
    return files_[order_.place_of_unit(epoch_, files_.size(), done_files_)];
  }

  // Whether the epoch has another row, on which the reader then stands.
  bool has_row() {
    while (!is_on_row_ && done_files_ < files_.size()) {
      if (!reader_) open();
      is_on_row_ = reader_->next();
      if (is_on_row_) break;
      const DataFile& file = dataset_.files()[file_];
      input::check_unchanged(file, dataset_.recipe().options, patience_);
      const uint64_t known = dataset_.streamed_rows(file_).exchange(row_);
      if (known < Dataset::kBegun && known != row_)
        input::refuse_changed(file, dataset_.recipe().options);
      reader_.reset();
      ++done_files_;
    }
    return is_on_row_;
  }

  void open() {
    file_ = current_file();
    const DataFile& file = dataset_.files()[file_];
    uint64_t unread = Dataset::kUnread;
    const bool is_first =
        dataset_.streamed_rows(file_).compare_exchange_strong(unread, Dataset::kBegun);
    if (file.kind == input::FileInfo::Kind::kPipe && (!is_first || has_resumed_))
      throw InputError("{} is a pipe, whose rows cannot be read again; save them to a file",
                       file.path);
    if (file.kind == input::FileInfo::Kind::kDisk)
      input::check_unchanged(file, dataset_.recipe().options, patience_);
    reader_ = std::make_unique<Reader>(dataset_.recipe(), file, file_, patience_);
    row_ = 0;
  }

  // Returns how many there were. A file whose rows are known need not be opened for it.
  uint64_t skip(uint64_t rows) {
    uint64_t skipped = 0;
    while (skipped < rows && done_files_ < files_.size()) {
      const uint64_t known =
          reader_ ? Dataset::kUnread : dataset_.streamed_rows(current_file()).load();
      if (known <= rows - skipped) {
        skipped += known;
        ++done_files_;
      } else if (has_row()) {
        is_on_row_ = false;
        ++skipped;
        if (++row_ % kRowsPerMark == 0) patience_.beat();
      }
    }
    return skipped;
  }

  void parse_window(uint64_t rows) {
    for (; window_.size < rows && has_row(); is_on_row_ = false) {
      try {
        reader_->parse(window_);
      } catch (const BadRow& bad) {
        problems_.emplace(window_.size, bad);
        window_.make_room();
        window_.close();
      }
      window_.rows[window_.size - 1] = uint64_t{file_} << kRowBits | row_++;
    }
    order_.shuffle(epoch_, (end_step_ - epoch_step_) / order_.steps_per_window(), lane_,
                   window_.size, sequence_);
  }

  // Takes the next window, or passes over those that end before `step`.
  void take_window(uint64_t step) {
    const uint64_t window_rows = order_.steps_per_window() * order_.batch_size();
    const uint64_t passed = (step - end_step_) / order_.steps_per_window();
    has_resumed_ |= end_step_ == 0 && step > 0;
    window_.size = 0;
    problems_.clear();
    sequence_.clear();
    window_epoch_ = epoch_;
    if (passed == 0) parse_window(window_rows);
    first_step_ = end_step_;
    end_step_ += steps_for(passed == 0 ? window_.size : skip(passed * window_rows));
    if (has_row()) return;
    if (++epoch_ == order_.options().stream_epochs || end_step_ == 0) steps_ = end_step_;
    epoch_step_ = end_step_;
    done_files_ = 0;
  }

  const Dataset& dataset_;
  const Order& order_;
  const size_t lane_;
  const Patience& patience_;
  std::vector<size_t> files_;
  std::optional<uint64_t> steps_;
  bool has_resumed_ = false;

  uint64_t epoch_ = 0;
  uint64_t epoch_step_ = 0;  // Its first.
  size_t done_files_ = 0;
  size_t file_ = 0;
  std::unique_ptr<Reader> reader_;
  uint64_t row_ = 0;  // Of that file.
  bool is_on_row_ = false;

  Examples window_;  // With a blank for each bad row.
  std::map<size_t, BadRow> problems_;
  std::vector<uint32_t> sequence_;
  uint64_t window_epoch_ = 0;
  uint64_t first_step_ = 0;
  uint64_t end_step_ = 0;
};

}  // namespace

std::unique_ptr<LaneStream> open_file_lane(const Dataset& dataset, const Order& order, size_t lane,
                                           const Patience& patience) {
  return std::make_unique<FileLane>(dataset, order, lane, patience);
}

}  // namespace flotilla::data
