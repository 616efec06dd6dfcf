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
#include "base/loans.h"
#include "net/buffer_pool.h"

namespace flotilla::net {

using ConnectionId = uint64_t;

// A peer broke the protocol. Its connection is closed, and nothing else is affected.
class BadMessage : public Error {
 public:
  using Error::Error;
};

using Bytes = std::span<const std::byte>;

// A header that is larger is not worth keeping memory for.
inline constexpr size_t kUsualHeaderBytes = 64 << 10;

// The header and the list of parts need last only until `send` returns.
struct Outgoing {
  Bytes header;
  // Sent from where they lie. Unless that is in `lease`, they must last until the peer has
  // answered, the loan has ended, or the network has been shut down.
  std::span<const Bytes> payload;
  BufferPool::Lease lease;
  Loans::Loan loan;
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

// FlatBuffers' verifier lets a list of 8-byte numbers start at any multiple of 4, so this follows
// it. The schemas must have no deprecated field, which the verifier skips and this would read.
bool lists_are_aligned(const flatbuffers::Table& table, const flatbuffers::TypeTable& type);

// The header as a `Table`, once all its offsets have been checked.
template <class Table>
const Table& verified(std::span<const std::byte> header) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(header.data()), header.size());
  if (!verifier.VerifyBuffer<Table>(nullptr) ||
      !lists_are_aligned(*flatbuffers::GetRoot<flatbuffers::Table>(header.data()),
                         *Table::MiniReflectTypeTable()))
    throw BadMessage("a message is malformed");
  return *flatbuffers::GetRoot<Table>(header.data());
}

// The calling thread's builder, emptied.
inline flatbuffers::FlatBufferBuilder& header_builder() {
  thread_local flatbuffers::FlatBufferBuilder builder;
  builder.GetSize() > kUsualHeaderBytes ? builder.Reset() : builder.Clear();
  return builder;
}

// A header from one of the plain structs that flatc generates. It lasts until this thread packs the
// next one.
template <class Object>
Bytes packed(const Object& object) {
  flatbuffers::FlatBufferBuilder& builder = header_builder();
  builder.Finish(Object::TableType::Pack(builder, &object));
  return std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
}

}  // namespace flotilla::net
