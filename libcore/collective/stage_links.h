// The ties among the workers of pipelines. Rank r of the fabric is stage r mod P of pipeline r / P.
#pragma once

#include "backend/array.h"
#include "backend/communicator.h"
#include "base/counters.h"

namespace flotilla::collective {

// As a fabric it joins the workers that have this stage, one of each pipeline.
class StageLinks final : public backend::Fabric {
 public:
  struct Place {
    size_t stage() const { return rank % stages; }
    size_t pipeline() const { return rank / stages; }
    size_t pipelines() const { return ranks / stages; }
    bool is_first() const { return stage() == 0; }
    bool is_last() const { return stage() + 1 == stages; }
    // Of all ranks, with one thread each.
    size_t communicators() const;

    size_t rank = 0;
    size_t ranks = 1;
    size_t stages = 1;
    size_t stage_communicators = 1;  // What the allreduce of one stage needs.
  };
  // Between two stages, for one thread. A GPU's send holds its queue up until it is received, so
  // each direction has a communicator of its own. Both are null at the ends of a pipeline.
  struct Link {
    std::unique_ptr<backend::Communicator> forward;
    std::unique_ptr<backend::Communicator> backward;
  };

  // `fabric` is null if there is one rank. All stages of a pipeline have as many threads.
  StageLinks(backend::Fabric* fabric, const Place& place, size_t threads,
             const backend::Device& device);

  const Place& place() const { return place_; }
  const Link& before(size_t thread) const { return before_[thread]; }
  const Link& after(size_t thread) const { return after_[thread]; }
  // Over the stages of this pipeline. No stage returns before all have called it.
  void sum_words(std::span<uint64_t> words);
  void count(Counters& counters) const;

  std::unique_ptr<backend::Communicator> join(size_t number, std::vector<size_t> members) override;
  void abort() override;

 private:
  std::unique_ptr<backend::Communicator> open_link(size_t number, std::vector<size_t> pair,
                                                   size_t sender);

  backend::Fabric* const fabric_;
  const Place place_;
  const std::unique_ptr<backend::Device> queue_;
  std::unique_ptr<backend::Communicator> all_stages_;
  std::vector<Link> before_;
  std::vector<Link> after_;
  backend::Mirror<uint64_t> words_;
};

}  // namespace flotilla::collective
