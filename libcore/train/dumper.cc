#include "train/dumper.h"

#include <fmt/format.h>

#include "base/host.h"
#include "base/text.h"

namespace flotilla::train {
namespace {

void append_values(std::span<const float> values, std::string& line) {
  for (const float value : values) fmt::format_to(std::back_inserter(line), ":{:g}", value);
}

// A worker that was killed may have left part of a line.
File reopen(const Path& path) {
  File file = File::append(path);
  const File reader = File::open(path);
  std::string tail;
  uint64_t end = reader.size();
  while (end > 0 && tail.find('\n') == std::string::npos) {
    tail.resize(std::min<uint64_t>(end, 4096));
    end -= tail.size();
    reader.read_at(end, std::as_writable_bytes(std::span(tail)));
  }
  std::filesystem::resize_file(path, end + (tail.rfind('\n') + 1));
  return file;
}

}  // namespace

Dumper::Dumper(const WatchOptions& options, size_t rank, size_t ranks, bool goes_on, Pulse& pulse)
    : options_(options), pulse_(pulse) {
  const Path folder = options.dump_fields_path.at(0);
  make_folder(folder);
  const size_t all = std::max(static_cast<size_t>(options.dump_file_num), ranks);
  const size_t first = rank * (all / ranks) + std::min(rank, all % ranks);
  for (size_t i = 0; i < all / ranks + (rank < all % ranks ? 1 : 0); ++i) {
    const Path path =
        folder / (options.dump_file_name
                      ? fmt::format("part-{}-{:05}", *options.dump_file_name, first + i)
                      : fmt::format("part-{:03}-{:05}", rank, i));
    files_.push_back(goes_on ? reopen(path) : File::create(path));
  }
  thread_ = std::thread([this] { write_all(); });
}

Dumper::~Dumper() {
  entries_.close();
  thread_.join();
}

void Dumper::await(size_t most_waiting) {
  std::unique_lock lock(mutex_);
  while (!failure_ && waiting_ > most_waiting) {
    pulse_.check();
    changed_.wait_for(lock, std::chrono::milliseconds(50));
  }
  if (failure_) std::rethrow_exception(failure_);
}

void Dumper::add(Entry entry) {
  await(kMostWaiting);
  const std::lock_guard lock(mutex_);
  ++waiting_;
  entries_.push(std::move(entry));
}

std::string Dumper::lines_of(const Entry& entry) const {
  std::string text;
  for (size_t row = 0; row < entry.tags.size(); ++row) {
    append_escaped(entry.tags[row].id, text);
    text += '\t';
    append_escaped(entry.tags[row].content, text);
    for (size_t i = 0; i < entry.fields.size(); ++i) {
      const Field& field = options_.dumped_fields[i];
      fmt::format_to(std::back_inserter(text), "\t{}:{}", field.name, field.width);
      append_values(std::span(entry.fields[i]).subspan(row * field.width, field.width), text);
    }
    text += '\n';
  }
  for (size_t i = 0; i < entry.parameters.size(); ++i) {
    fmt::format_to(std::back_inserter(text), "({},{})", entry.step, options_.dump_param[i]);
    append_values(entry.parameters[i], text);
    text += '\n';
  }
  return text;
}

void Dumper::write_all() {
  name_thread("dumps");
  try {
    for (size_t turn = 0; const std::optional<Entry> entry = entries_.pop(); ++turn) {
      const std::string text = lines_of(*entry);
      files_[turn % files_.size()].write(std::as_bytes(std::span(text)));
      const std::lock_guard lock(mutex_);
      --waiting_;
      changed_.notify_all();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_all();
  }
}

}  // namespace flotilla::train
