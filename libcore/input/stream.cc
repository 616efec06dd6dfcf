#include "input/stream.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "base/hash.h"
#include "input/arrow_plugin.h"

namespace flotilla::input {
namespace {

class DiskStream final : public Stream {
 public:
  explicit DiskStream(const Path& path) : file_(File::open(path)) {}
  Access access() const override { return Access::kRandom; }

 private:
  size_t fetch(std::span<char> into) override {
    return file_.read_some(std::as_writable_bytes(into));
  }
  void move_to(uint64_t offset) override { file_.seek(offset); }

  File file_;
};

// A named pipe, or standard input. Neither opening nor reading it waits without a limit.
class PipeStream final : public Stream {
 public:
  PipeStream(const std::string& path, const Patience& patience)
      : path_(path),
        patience_(patience),
        descriptor_(path == kStandardInput
                        ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                        : ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
    if (descriptor_ < 0) throw_file_error("read", path, errno);
  }
  ~PipeStream() override { ::close(descriptor_); }

 private:
  size_t fetch(std::span<char> into) override {
    for (const double since = monotonic_seconds();
         monotonic_seconds() - since < patience_.seconds;) {
      patience_.check();
      pollfd wanted{descriptor_, POLLIN};
      if (::poll(&wanted, 1, 50) <= 0) continue;
      const ssize_t count = ::read(descriptor_, into.data(), into.size());
      if (count < 0 && errno != EAGAIN && errno != EINTR) throw_file_error("read", path_, errno);
      if (count < 0) continue;
      patience_.beat();
      return static_cast<size_t>(count);
    }
    throw Error(
        "{} has given nothing for {:.3g} s; start what writes to it, or raise "
        "cluster.progress_timeout",
        path_, patience_.seconds);
  }

  const std::string path_;
  const Patience& patience_;
  const int descriptor_;
};

// Requests grow for as long as reading goes straight on.
class ObjectStream final : public Stream {
 public:
  ObjectStream(std::unique_ptr<Storage::Source> object, const Patience& patience)
      : object_(std::move(object)), patience_(patience) {}
  Access access() const override { return Access::kPieces; }

 private:
  static constexpr size_t kFirstBytes = 128 << 10;
  static constexpr size_t kMostBytes = 8 << 20;

  size_t fetch(std::span<char> into) override {
    if (at_ < start_ || at_ >= start_ + piece_.size()) {
      if (at_ >= object_->size()) return 0;
      const size_t grown = at_ == start_ + piece_.size() ? 2 * piece_.size() : 0;
      piece_.resize(
          std::min<uint64_t>(std::clamp(grown, kFirstBytes, kMostBytes), object_->size() - at_));
      object_->read_at(start_ = at_, std::as_writable_bytes(std::span(piece_)));
      patience_.beat();
    }
    const size_t count = std::min<size_t>(into.size(), start_ + piece_.size() - at_);
    std::memcpy(into.data(), piece_.data() + (at_ - start_), count);
    at_ += count;
    return count;
  }
  void move_to(uint64_t offset) override { at_ = offset; }

  const std::unique_ptr<Storage::Source> object_;
  const Patience& patience_;
  std::vector<char> piece_;
  uint64_t start_ = 0;
  uint64_t at_ = 0;
};

std::unique_ptr<Stream> open_stored(const FileInfo& file, const Options& options,
                                    const Patience& patience) {
  if (file.kind == FileInfo::Kind::kDisk) return std::make_unique<DiskStream>(file.path);
  if (file.kind == FileInfo::Kind::kPipe) return std::make_unique<PipeStream>(file.path, patience);
  if (file.kind == FileInfo::Kind::kForeign) return nullptr;
  return std::make_unique<ObjectStream>(
      load_arrow_plugin(file.path).open_object(file, options.s3, patience), patience);
}

}  // namespace

std::string_view Stream::peek(size_t count) {
  std::string more;
  while (ahead_.size() < count) {
    more.resize(count - ahead_.size());
    more.resize(fetch(more));
    if (more.empty()) break;
    ahead_ += more;
  }
  return std::string_view(ahead_).substr(0, count);
}

size_t Stream::read(std::span<char> into) {
  if (ahead_.empty()) return fetch(into);
  const size_t count = ahead_.copy(into.data(), into.size());
  ahead_.erase(0, count);
  return count;
}

size_t Stream::read_fully(std::span<char> into) {
  size_t done = 0;
  for (size_t count = 1; done < into.size() && count > 0; done += count)
    count = read(into.subspan(done));
  return done;
}

void Stream::seek(uint64_t offset) {
  ahead_.clear();
  move_to(offset);
}

std::unique_ptr<Stream> open_stream(const FileInfo& file, const Options& options,
                                    const Patience& patience) {
  std::unique_ptr<Stream> stream = open_stored(file, options, patience);
  if (options.pipe_command) {
    stream = run_command("data.pipe_command", *options.pipe_command, file.path, std::move(stream),
                         patience);
  }
  return unpacked(std::move(stream), file.path, patience);
}

std::unique_ptr<Storage::Source> open_whole(std::unique_ptr<Stream> stream, const FileInfo& file,
                                            const Options& options, const Patience& patience) {
  if (stream->access() == Access::kRandom) return local_storage()->open(file.path);
  if (stream->access() == Access::kPieces)
    return load_arrow_plugin(file.path).open_object(file, options.s3, patience);
  File copy = File::create(std::filesystem::temp_directory_path() / ("flotilla-" + random_hex(16)));
  std::unique_ptr<Storage::Source> whole = local_storage()->open(copy.path());
  std::filesystem::remove(copy.path());
  std::vector<char> piece(1 << 20);
  while (const size_t count = stream->read(piece))
    copy.write(std::as_bytes(std::span(piece).first(count)));
  return whole;
}

}  // namespace flotilla::input
