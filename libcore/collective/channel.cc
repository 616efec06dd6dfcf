#include "collective/channel.h"

#include <fmt/core.h>

namespace flotilla::collective {
namespace {

std::vector<size_t> ranks_between(size_t first, size_t end, size_t step) {
  std::vector<size_t> ranks;
  for (size_t rank = first; rank < end; rank += step) ranks.push_back(rank);
  return ranks;
}

}  // namespace

Channel::Channel(backend::Fabric& fabric, const Options& options, size_t index, size_t rank,
                 size_t ranks)
    : index_(index), rank_(rank) {
  const auto size = static_cast<size_t>(options.group_size);
  const size_t first =
      index * options.communicator_count(ranks) / static_cast<size_t>(options.channels);
  const size_t leader = rank / size * size;
  if (options.hierarchical) {
    group_ = fabric.join(first + 1 + rank / size, ranks_between(leader, leader + size, 1));
  }
  if (rank == leader) across_ = fabric.join(first, ranks_between(0, ranks, size));
}

void Channel::allreduce(const backend::Device& queue, std::span<const backend::Term> terms,
                        size_t count) {
  const std::span total(terms[0].values, count);
  if (group_) terms = group_->reduce(queue, terms, count);
  if (across_) across_->allreduce(queue, terms, count);
  if (group_) group_->broadcast(queue, std::as_writable_bytes(total), 0);
}

void Channel::broadcast(const backend::Device& queue, std::span<std::byte> bytes, size_t root) {
  const size_t size = group_ ? group_->size() : 1;
  const bool is_first = rank_ / size == root / size;
  if (group_ && is_first) group_->broadcast(queue, bytes, root % size);
  if (across_) across_->broadcast(queue, bytes, root / size);
  if (group_ && !is_first) group_->broadcast(queue, bytes, 0);
}

void Channel::confirm(const backend::Device& queue) {
  if (across_) across_->confirm(queue);
  if (group_) group_->confirm(queue);
}

void Channel::count(Counters& counters) const {
  const uint64_t across = across_ ? across_->bytes_sent() : 0;
  counters[fmt::format("communicator_{}_bytes", index_)] =
      across + (group_ ? group_->bytes_sent() : 0);
  if (group_) counters["bytes_across_groups"] += across;
}

}  // namespace flotilla::collective
