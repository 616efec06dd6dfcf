// What travels on a connection: a FlatBuffers header, and then any tensor bytes as the payload.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "net/buffer_pool.h"

namespace flotilla::net {

using ConnectionId = uint64_t;

// A peer broke the protocol. Its connection is closed, and nothing else is affected.
class BadMessage : public Error {
 public:
  using Error::Error;
};

struct Outgoing {
  flatbuffers::DetachedBuffer header;
  // Sent from where it lies. Unless it lies in `lease`, it must last until the peer has answered,
  // the receipt has been let go, or the network has been shut down.
  std::vector<std::span<const std::byte>> payload;
  BufferPool::Lease lease;
  std::shared_ptr<void> receipt;  // Let go once the payload is no longer needed.
};

// Where a connection's messages go. All calls come from the network's thread, and an exception
// closes the connection.
class Receiver {
 public:
  virtual ~Receiver() = default;
  virtual size_t max_header_bytes() const = 0;
  // Fills `into` with memory for exactly `payload_bytes`, or throws.
  virtual void place(ConnectionId from, std::span<const std::byte> header, uint64_t payload_bytes,
                     std::vector<std::span<std::byte>>& into) = 0;
  // The payload has arrived. The receiver may take the header's buffer.
  virtual void received(ConnectionId from, Buffer<std::byte>& header) = 0;
  virtual void closed(ConnectionId connection, const std::string& reason) = 0;
};

// The header as a `Table`, once all its offsets have been checked.
template <class Table>
const Table& verified(std::span<const std::byte> header) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(header.data()), header.size());
  if (!verifier.VerifyBuffer<Table>(nullptr)) throw BadMessage("a message is malformed");
  return *flatbuffers::GetRoot<Table>(header.data());
}

// A header from one of the plain structs that flatc generates.
template <class Object>
flatbuffers::DetachedBuffer packed(const Object& object) {
  flatbuffers::FlatBufferBuilder builder(256);
  builder.Finish(Object::TableType::Pack(builder, &object));
  return builder.Release();
}

}  // namespace flotilla::net
