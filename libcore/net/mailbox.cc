#include "net/mailbox.h"

#include <utility>

namespace flotilla::net {

void Mailbox::place(ConnectionId from, std::span<const std::byte> /*header*/,
                    uint64_t payload_bytes, std::vector<std::span<std::byte>>& into) {
  if (payload_bytes > max_payload_bytes_) {
    throw BadMessage("a payload of {} bytes is over the limit of {}", payload_bytes,
                     max_payload_bytes_.load());
  }
  if (payload_bytes == 0) return;
  arriving_[from] = buffers_.take(payload_bytes);
  into.push_back(arriving_[from]->span());
}

void Mailbox::received(ConnectionId from, Buffer<std::byte>& header) {
  letters_.push({from, std::nullopt, headers_.exchange(header), std::move(arriving_[from])});
}

void Mailbox::closed(ConnectionId connection, const std::string& reason) {
  arriving_.erase(connection);
  letters_.push({connection, reason});
}

}  // namespace flotilla::net
