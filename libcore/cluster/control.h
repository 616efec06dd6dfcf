// Control messages as plain structs, so that state machines need no sockets.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "net/message.h"
#include "schemas/control_generated.h"

namespace flotilla::cluster {

// The largest is the index of the data, at 16 bytes for 256 rows.
inline constexpr size_t kMaxControlBytes = size_t{256} << 20;

using Message = wire::BodyUnion;

template <class Body>
Message message(Body body) {
  Message result;
  result.Set(std::move(body));
  return result;
}

// It lasts as `net::packed` does.
net::Outgoing encode(Message message);

// Throws BadMessage.
Message decode(std::span<const std::byte> header);

}  // namespace flotilla::cluster
