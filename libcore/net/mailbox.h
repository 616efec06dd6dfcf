#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>

#include "base/queue.h"
#include "net/message.h"

namespace flotilla::net {

// A whole message, or the news that its connection has closed.
struct Letter {
  ConnectionId from = 0;
  std::optional<std::string> closed;  // The reason.
  BufferPool::Lease header;
  BufferPool::Lease payload;  // Null if there is none.
};

// Hands messages from the network's thread to another, in order. While it is full the network
// stops reading, which pushes back on the senders. Close it before shutting the network down.
class Mailbox final : public Receiver {
 public:
  Mailbox(size_t max_header_bytes, uint64_t max_payload_bytes)
      : max_header_bytes_(max_header_bytes), max_payload_bytes_(max_payload_bytes) {}

  Queue<Letter>& letters() { return letters_; }
  BufferPool& buffers() { return buffers_; }
  void set_max_payload_bytes(uint64_t bytes) { max_payload_bytes_ = bytes; }

  size_t max_header_bytes() const override { return max_header_bytes_; }
  void place(ConnectionId from, std::span<const std::byte> header, uint64_t payload_bytes,
             std::vector<std::span<std::byte>>& into) override;
  void received(ConnectionId from, Buffer<std::byte>& header) override;
  void closed(ConnectionId connection, const std::string& reason) override;

 private:
  const size_t max_header_bytes_;
  std::atomic<uint64_t> max_payload_bytes_;
  BufferPool headers_;
  BufferPool buffers_;
  std::map<ConnectionId, BufferPool::Lease> arriving_;
  Queue<Letter> letters_{1024};
};

}  // namespace flotilla::net
