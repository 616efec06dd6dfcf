#pragma once

#include <memory>

#include "backend/communicator.h"
#include "base/counters.h"
#include "collective/options.h"

namespace flotilla::collective {

// One path for sums among all ranks: a communicator, or with hierarchy one for this rank's group
// and one for the groups' leaders.
class Channel {
 public:
  Channel(backend::Fabric& fabric, const Options& options, size_t index, size_t rank, size_t ranks);

  void allreduce(const backend::Device& queue, std::span<const backend::Term> terms, size_t count);
  void broadcast(const backend::Device& queue, std::span<std::byte> bytes, size_t root);
  // It needs no hierarchy.
  void allgather(const backend::Device& queue, std::span<std::byte> parts) {
    across_->allgather(queue, parts);
  }
  void confirm(const backend::Device& queue);
  void count(Counters& counters) const;

 private:
  size_t index_;
  size_t rank_;
  std::unique_ptr<backend::Communicator> group_;   // Null with no hierarchy.
  std::unique_ptr<backend::Communicator> across_;  // Null on a rank that leads no group.
};

}  // namespace flotilla::collective
