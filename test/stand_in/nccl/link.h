// Messages between two ranks, over an abstract Unix socket, which leaves nothing behind.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace stand_in {

// A kHold says that the sender's next call here is queued behind one on another communicator.
enum class Kind : uint64_t {
  kHello,
  kHold,
  kAllReduce,
  kReduce,
  kBroadcast,
  kAllGather,
  kSend,
  kRecv
};

// What the ranks' calls must agree on.
struct Shape {
  Kind kind = Kind::kHello;
  uint64_t bytes = 0;
  int32_t type = 0;
  int32_t root = 0;

  bool operator==(const Shape&) const = default;
};

struct Message {
  Shape shape;
  std::vector<char> payload;
};

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// None of these block. They give an empty descriptor if the name is taken, or nobody is there.
Descriptor listen_at(const std::string& name);
Descriptor accept_from(const Descriptor& listener);
Descriptor connect_to(const std::string& name);

// It never blocks. What one flush() sends arrives all at once, or not at all.
class Link {
 public:
  Link() = default;
  explicit Link(Descriptor socket) : socket_(std::move(socket)) {}

  void post(const Shape& shape, std::span<const char> payload);
  void flush();
  // Writes and reads what the socket allows.
  void pump();
  std::vector<Message> take_arrivals();
  void shut();

  // -1 once the other end has gone.
  int descriptor() const { return broken_ ? -1 : socket_.get(); }
  bool connected() const { return static_cast<bool>(socket_); }
  bool broken() const { return broken_; }
  bool flushed() const { return outgoing_.empty(); }

 private:
  void write_some();
  void unpack();

  Descriptor socket_;
  bool broken_ = false;
  std::vector<char> posted_;
  std::deque<std::vector<char>> outgoing_;  // Frames: the whole length, then messages.
  size_t written_ = 0;
  std::vector<char> incoming_;
  std::vector<Message> arrivals_;
};

}  // namespace stand_in
