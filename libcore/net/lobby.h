#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "net/address.h"

namespace flotilla::net {

// The connections of a port that have yet to prove themselves. Ids rise with time.
class Lobby {
 public:
  static constexpr double kPatienceSeconds = 10;

  explicit Lobby(size_t capacity) : capacity_(capacity) {}

  // If it is full, returns the one that must go: the oldest from the host that has the most. A
  // flood thus only pushes out its own.
  std::optional<uint64_t> enter(uint64_t id, const Address& peer);
  void leave(uint64_t id) { peers_.erase(id); }
  // Logs why one that is still here is dropped, at a rate at which strangers cannot fill the disk.
  void report(uint64_t id, const std::string& reason, bool is_refusal);

 private:
  const size_t capacity_;
  std::map<uint64_t, Address> peers_;
  double noise_until_ = 0;
  double refusals_until_ = 0;
};

}  // namespace flotilla::net
