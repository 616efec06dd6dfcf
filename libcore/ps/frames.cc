#include "ps/frames.h"

#include <algorithm>

namespace flotilla::ps {

void Frames::add(const net::Letter& frame, uint64_t number, uint64_t bytes) {
  constexpr size_t kMostOpen = 1 << 16;
  if (!frame.payload || bytes > most_bytes_ || open_.size() == kMostOpen)
    throw net::BadMessage("a frame is empty, or its request is over the limit");
  Payload& payload = open_[{frame.from, number}];
  if (!payload.lease) payload.lease = buffers_.take(bytes);
  if (frame.payload->size() > payload.lease->size() - payload.filled)
    throw net::BadMessage("the frames of a request are too long");
  std::ranges::copy(frame.payload->span(), payload.lease->data() + payload.filled);
  payload.filled += frame.payload->size();
}

net::BufferPool::Lease Frames::take(net::ConnectionId from, uint64_t number, uint64_t bytes) {
  auto entry = open_.extract({from, number});
  if (!entry || entry.mapped().filled != bytes || entry.mapped().lease->size() != bytes)
    throw net::BadMessage("a request lacks some of its frames");
  return std::move(entry.mapped().lease);
}

void Frames::drop(net::ConnectionId from) {
  open_.erase(open_.lower_bound({from, 0}), open_.upper_bound({from, UINT64_MAX}));
}

}  // namespace flotilla::ps
