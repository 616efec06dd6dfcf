#include "collective/stage_links.h"

#include <algorithm>
#include <numeric>

namespace flotilla::collective {

// Those of the allreduces come first. Then each pipeline has one for all its stages, and its links.
size_t StageLinks::Place::communicators() const {
  return stages * stage_communicators + (stages > 1 ? pipelines() * (2 * stages - 1) : 0);
}

// All ranks join in the order of the numbers, since a join may wait for the other members.
StageLinks::StageLinks(backend::Fabric* fabric, const Place& place, size_t threads,
                       const backend::Device& device)
    : fabric_(fabric),
      place_(place),
      queue_(device.make_queue()),
      before_(threads),
      after_(threads) {
  if (place.stages == 1) return;
  const size_t first =
      place.stages * place.stage_communicators + place.pipeline() * (2 * place.stages - 1);
  std::vector<size_t> members(place.stages);
  std::iota(members.begin(), members.end(), place.rank - place.stage());
  all_stages_ = fabric->join(first, members);
  for (size_t thread = 0; thread < threads; ++thread) {
    const auto link_after = [&](size_t stage) {
      const size_t number = thread * place.communicators() + first + 1 + 2 * stage;
      const std::vector pair{members[stage], members[stage + 1]};
      return Link{open_link(number, pair, 0), open_link(number + 1, pair, 1)};
    };
    if (!place.is_first()) before_[thread] = link_after(place.stage() - 1);
    if (!place.is_last()) after_[thread] = link_after(place.stage());
  }
}

// NCCL connects two ranks at their first send, and may wait for the GPU to do so. So that is made
// now, while no other is under way.
std::unique_ptr<backend::Communicator> StageLinks::open_link(size_t number,
                                                             std::vector<size_t> pair,
                                                             size_t sender) {
  std::unique_ptr<backend::Communicator> link = fabric_->join(number, std::move(pair));
  words_.reserve(*queue_, 1, "a word");
  const auto word = std::as_writable_bytes(std::span(words_.device(), 1));
  link->rank() == sender ? link->send(*queue_, word, 1 - sender)
                         : link->receive(*queue_, word, sender);
  try {
    link->confirm(*queue_);
  } catch (...) {
    abort();  // The word may still be on loan.
    throw;
  }
  return link;
}

void StageLinks::sum_words(std::span<uint64_t> words) {
  if (!all_stages_) return;
  const size_t count = place_.stages * words.size();
  words_.reserve(*queue_, count, "the sums over a pipeline's stages");
  std::ranges::copy(words, words_.host() + place_.stage() * words.size());
  words_.upload(*queue_, 0, count);
  all_stages_->allgather(*queue_, std::as_writable_bytes(std::span(words_.device(), count)));
  words_.download(*queue_, 0, count);
  all_stages_->confirm(*queue_);
  std::ranges::fill(words, 0);
  for (size_t i = 0; i < count; ++i) words[i % words.size()] += words_.host()[i];
}

void StageLinks::count(Counters& counters) const {
  for (size_t thread = 0; thread < after_.size(); ++thread) {
    for (const auto* own : {after_[thread].forward.get(), before_[thread].backward.get()})
      counters["stage_bytes"] += own != nullptr ? own->bytes_sent() : 0;
  }
}

std::unique_ptr<backend::Communicator> StageLinks::join(size_t number,
                                                        std::vector<size_t> members) {
  for (size_t& member : members) member = member * place_.stages + place_.stage();
  return fabric_->join(place_.stage() * place_.stage_communicators + number, std::move(members));
}

void StageLinks::abort() {
  if (fabric_ != nullptr) fabric_->abort();
}

}  // namespace flotilla::collective
