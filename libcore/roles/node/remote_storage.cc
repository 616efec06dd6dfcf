#include "roles/node/remote_storage.h"

#include <list>

#include "cluster/control.h"
#include "cluster/peer.h"
#include "net/mailbox.h"
#include "roles/run/file_service.h"

namespace flotilla::roles {
namespace {

using wire::FileVerb;

// A connection of its own for one file, so that heartbeats never queue behind its bytes.
class FileLine {
 public:
  FileLine(RemoteFolder folder, const Path& path)
      : folder_(std::move(folder)),
        name_(path.lexically_relative(folder_.folder)),
        network_(folder_.security) {
    network_.set_link_timeout(folder_.limits.silence_limit());
    try {
      connection_ = network_.connect(folder_.address, mailbox_, folder_.limits.silence_limit());
    } catch (const Error& error) {
      lose(error.what());
    }
  }

  void send(wire::FileRequestT request) {
    request.output_mark = folder_.mark;
    request.name = name_;
    network_.send(connection_, cluster::encode(cluster::message(std::move(request))));
  }

  wire::FileReplyT receive() {
    constexpr double kPollSeconds = 0.05;
    const double patience = folder_.limits.progress_timeout / 2;
    for (const double start = monotonic_seconds(); !*folder_.is_cut;) {
      if (monotonic_seconds() - start > patience)
        lose(fmt::format("its disk has not answered for {} s", patience));
      const auto letter = mailbox_.letters().pop_within(kPollSeconds);
      if (!letter) continue;
      if (letter->closed) lose(*letter->closed);
      cluster::Message message = cluster::decode(letter->header->span());
      wire::FileReplyT* reply = message.AsFileReply();
      if (reply == nullptr) lose("its answer is of the wrong kind");
      if (reply->outcome == wire::Outcome::BadInput)
        throw InputError("on the scheduler's host: {}", reply->error);
      if (reply->outcome == wire::Outcome::Failed)
        throw Error("on the scheduler's host: {}", reply->error);
      return std::move(*reply);
    }
    lose("it has gone");
  }

  wire::FileReplyT ask(wire::FileRequestT request) {
    send(std::move(request));
    return receive();
  }

 private:
  [[noreturn]] void lose(const std::string& why) const {
    throw cluster::PeerLost({kScheduler, folder_.address}, "cannot pass " + name_ + " through the",
                            why);
  }

  const RemoteFolder folder_;
  const std::string name_;
  net::Mailbox mailbox_{2 * kFileBlockBytes, 0};
  net::Network network_;
  net::ConnectionId connection_ = 0;
};

// Readers take small pieces, from a few places of a file in turn, so it keeps some blocks.
class RemoteSource final : public Storage::Source {
 public:
  RemoteSource(const RemoteFolder& folder, const Path& path)
      : path_(path), line_(folder, path), size_(line_.ask({.verb = FileVerb::Open}).size) {}

  uint64_t size() const override { return size_; }
  void read_at(uint64_t offset, std::span<std::byte> into) const override {
    if (offset > size_ || into.size() > size_ - offset)
      throw InputError("{} ends early, before byte {}", path_.string(), offset + into.size());
    while (!into.empty()) {
      const auto bytes = block(offset / kFileBlockBytes).subspan(offset % kFileBlockBytes);
      const size_t count = std::min(bytes.size(), into.size());
      std::copy_n(bytes.data(), count, into.data());
      into = into.subspan(count);
      offset += count;
    }
  }

 private:
  using Block = std::pair<uint64_t, std::vector<uint8_t>>;
  static constexpr size_t kKeptBlocks = 8;

  std::span<const std::byte> block(uint64_t number) const {
    const auto found = std::ranges::find(blocks_, number, &Block::first);
    if (found != blocks_.end()) {
      blocks_.splice(blocks_.begin(), blocks_, found);
    } else {
      const uint64_t start = number * kFileBlockBytes;
      const auto size = static_cast<uint32_t>(std::min<uint64_t>(kFileBlockBytes, size_ - start));
      std::vector<uint8_t> bytes =
          line_.ask({.verb = FileVerb::Read, .offset = start, .size = size}).bytes;
      if (bytes.size() != size) throw Error("the scheduler sent too little of {}", path_.string());
      if (blocks_.size() == kKeptBlocks) blocks_.pop_back();
      blocks_.emplace_front(number, std::move(bytes));
    }
    return std::as_bytes(std::span(blocks_.front().second));
  }

  const Path path_;
  mutable FileLine line_;
  const uint64_t size_;
  mutable std::list<Block> blocks_;  // The last used is first.
};

class RemoteSink final : public Storage::Sink {
 public:
  RemoteSink(const RemoteFolder& folder, const Path& path) : line_(folder, path) {
    send(FileVerb::Create);
  }

  void append(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const size_t count = std::min(bytes.size(), kFileBlockBytes - filling_.size());
      const auto* first = reinterpret_cast<const uint8_t*>(bytes.data());
      filling_.reserve(kFileBlockBytes);
      filling_.insert(filling_.end(), first, first + count);
      bytes = bytes.subspan(count);
      if (filling_.size() == kFileBlockBytes) send(FileVerb::Append);
    }
  }
  void finish() override {
    send(FileVerb::Append);
    send(FileVerb::Finish);
    for (; unanswered_ > 0; --unanswered_) line_.receive();
  }

 private:
  static constexpr size_t kMostUnanswered = 4;

  void send(FileVerb verb) {
    for (; unanswered_ >= kMostUnanswered; --unanswered_) line_.receive();
    line_.send({.verb = verb, .bytes = std::exchange(filling_, {})});
    ++unanswered_;
  }

  FileLine line_;
  std::vector<uint8_t> filling_;
  size_t unanswered_ = 0;
};

class RemoteStorage final : public Storage {
 public:
  explicit RemoteStorage(RemoteFolder folder) : folder_(std::move(folder)) {}

  bool exists(const Path& path) const override {
    return FileLine(folder_, path).ask({.verb = FileVerb::Exists}).size == 1;
  }
  std::unique_ptr<Source> open(const Path& path) const override {
    return std::make_unique<RemoteSource>(folder_, path);
  }
  std::unique_ptr<Sink> create(const Path& path) const override {
    return std::make_unique<RemoteSink>(folder_, path);
  }

 private:
  const RemoteFolder folder_;
};

}  // namespace

std::shared_ptr<const Storage> make_remote_storage(RemoteFolder folder) {
  return std::make_shared<RemoteStorage>(std::move(folder));
}

}  // namespace flotilla::roles
