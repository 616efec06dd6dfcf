// Control messages as plain structs, so that state machines need no sockets.
#pragma once

#include <cstddef>
#include <span>
#include <string>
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

// What the nodes of one formation show each other, and nobody else has.
inline std::string formation_id(const std::string& job_id, uint64_t formation) {
  return job_id + "/" + std::to_string(formation);
}

// It lasts as `net::packed` does.
net::Outgoing encode(Message message);

// Throws BadMessage.
Message decode(std::span<const std::byte> header);

}  // namespace flotilla::cluster
