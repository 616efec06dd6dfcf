#include "checkpoint/part_writer.h"

#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/host.h"

namespace flotilla::checkpoint {

class PartWriter::Shared {
 public:
  explicit Shared(Options options) : options_(std::move(options)) {}

  bool wants_more() {
    const std::lock_guard lock(mutex_);
    return has_ended_ || queue_.size() < kChunksAhead;
  }

  void add(std::span<const std::byte> piece) {
    table::PieceHeader header;
    std::memcpy(&header, piece.data(), sizeof header);
    if (filling_.size() + piece.size() > kChunkBytes) pass_on(false);
    filling_.reserve(kChunkBytes);
    filling_.insert(filling_.end(), piece.begin(), piece.end());
    (header.has_ids() ? part_.has_rows : part_.has_blocks) = true;
  }

  void pass_on(bool is_last) {
    std::unique_lock lock(mutex_);
    const auto has_room = [&] {
      return has_ended_ || queue_.size() < kChunksAhead + options_.most_queued_bytes / kChunkBytes;
    };
    if (!changed_.wait_for(lock, std::chrono::duration<double>(options_.patience_seconds),
                           has_room)) {
      end({}, fmt::format("the disk has taken nothing of {} for {} s", options_.path.string(),
                          options_.patience_seconds));
    }
    if (has_ended_) return filling_.clear();
    queue_.push_back(std::exchange(filling_, std::move(spare_)));
    filling_.clear();
    is_whole_ = is_last;
    changed_.notify_all();
  }

  void cancel() {
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
    changed_.notify_all();
  }

  void abandon(const std::string& why) {
    const std::lock_guard lock(mutex_);
    end({}, why);
  }

  void run() {
    name_thread("checkpoint");
    try {
      write_all();
    } catch (const std::exception& error) {
      abandon(error.what());
    }
  }

 private:
  using Chunk = std::vector<std::byte>;
  static constexpr size_t kChunkBytes = (1 << 20) + 4096;
  static constexpr size_t kChunksAhead = 4;

  void write_all() {
    const std::unique_ptr<Storage::Sink> file = options_.storage->create(options_.path);
    Checksum checksum;
    uint64_t bytes = 0;
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return has_ended_ || is_whole_ || !queue_.empty(); });
      if (has_ended_) return;
      if (queue_.empty()) break;
      Chunk chunk = std::move(queue_.front());
      queue_.pop_front();
      changed_.notify_all();
      lock.unlock();
      checksum.add(chunk);
      file->append(chunk);
      bytes += chunk.size();
      lock.lock();
      if (!has_ended_) options_.on_written(chunk.size());
      spare_ = std::move(chunk);
    }
    PartFile part = part_;
    part.sum = {bytes, checksum.hex()};
    lock.unlock();
    file->finish();
    lock.lock();
    end(part, "");
  }

  // With the mutex held.
  void end(const PartFile& part, const std::string& error) {
    if (!std::exchange(has_ended_, true)) options_.on_end(part, error);
    queue_.clear();
    changed_.notify_all();
  }

  const Options options_;
  Chunk filling_;  // These two are the caller's, until the part is whole.
  PartFile part_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Chunk> queue_;
  Chunk spare_;
  bool is_whole_ = false;
  bool has_ended_ = false;
};

PartWriter::PartWriter(Options options) : shared_(std::make_shared<Shared>(std::move(options))) {
  std::thread([shared = shared_] { shared->run(); }).detach();
}

PartWriter::~PartWriter() {
  shared_->cancel();
}

bool PartWriter::wants_more() const {
  return shared_->wants_more();
}

void PartWriter::add(std::span<const std::byte> piece) {
  shared_->add(piece);
}

void PartWriter::finish() {
  shared_->pass_on(true);
}

void PartWriter::abandon(const std::string& why) {
  shared_->abandon(why);
}

}  // namespace flotilla::checkpoint
