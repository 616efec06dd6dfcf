#pragma once

#include <array>
#include <bit>

#include "net/message.h"

namespace flotilla::net {

static_assert(std::endian::native == std::endian::little, "frames and tensors are little-endian");

// What starts every frame.
struct Prefix {
  static constexpr std::array<char, 4> kMagic{'F', 'L', 'O', 'T'};

  // Throws BadMessage. The receiver judges the size of a payload.
  void check(size_t max_header_bytes, bool may_have_payload) const {
    if (magic != kMagic) throw BadMessage("it does not speak Flotilla's protocol");
    if (header_bytes > max_header_bytes || (!may_have_payload && payload_bytes > 0))
      throw BadMessage("a frame is over the limit of {} bytes", max_header_bytes);
  }

  std::array<char, 4> magic = kMagic;
  uint32_t header_bytes = 0;
  uint64_t payload_bytes = 0;
};

}  // namespace flotilla::net
