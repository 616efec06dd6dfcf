#pragma once

#include <atomic>

#include "graph/executor.h"
#include "ps/client.h"
#include "train/errand.h"
#include "train/step_options.h"

namespace flotilla::train {

// One thread of an accelerator. It keeps nothing that lasts: it pulls the dense weights, and gives
// their gradient back to the worker, whose one push then holds all of a batch.
class Accelerator {
 public:
  struct Means {
    const graph::Schedule& training;  // Both of all but the lookups.
    const graph::Schedule& evaluating;
    const Layout& layout;  // Of the whole model.
    const StepOptions& step;
    bool synchronous;
    collective::Mesh& mesh;
    ps::Client& client;
    Pulse& pulse;
  };

  Accelerator(const Means& means, const backend::Device& device, size_t thread);

  // It ends only by an exception, as once the mesh is aborted.
  void serve();
  // From any thread.
  void count(Counters& counters) const;

 private:
  void pull(uint64_t step);
  void answer(size_t worker, const wire::ErrandT& errand, std::span<const std::byte> payload);
  void compute(const wire::ErrandT& errand, const ErrandLayout& at);

  const Means means_;
  const std::unique_ptr<backend::Device> queue_;
  const bool has_seeds_;
  Loans& loans_;
  ps::KeyPlan no_keys_;
  ps::Client::Ticket ticket_;
  Buffer<float> no_rows_;
  graph::Executor trainer_;
  graph::Executor evaluator_;
  backend::Mirror<float> weights_;
  std::optional<uint64_t> weights_step_;
  backend::Array<float> request_;
  backend::Mirror<float> reply_;  // Up to the gradient of the weights.
  backend::Mirror<float> d_weights_;
  backend::Mirror<double> loss_;
  backend::Mirror<float> scale_;
  backend::Mirror<uint32_t> overflow_;
  std::vector<std::pair<size_t, collective::Mesh::Parcel>> waiting_;
  wire::ParcelT header_;
  std::atomic<uint64_t> batches_ = 0;
};

}  // namespace flotilla::train
