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
      return Link{fabric->join(number, pair), fabric->join(number + 1, pair)};
    };
    if (!place.is_first()) before_[thread] = link_after(place.stage() - 1);
    if (!place.is_last()) after_[thread] = link_after(place.stage());
  }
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
