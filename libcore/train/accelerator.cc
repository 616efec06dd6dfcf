#include "train/accelerator.h"

#include <algorithm>

namespace flotilla::train {

Accelerator::Accelerator(const Means& means, const backend::Device& device, size_t thread)
    : means_(means),
      queue_(device.make_queue()),
      has_seeds_(means.training.graph().draws()),
      loans_(means.mesh.loans(1 + thread)),
      no_keys_(means.layout, means.client.shards()),
      trainer_(means.training, *queue_),
      evaluator_(means.evaluating, *queue_) {
  no_keys_.build(0, nullptr, nullptr);
  no_rows_.reset(no_keys_.row_floats());
  weights_.reserve(*queue_, means.layout.dense_size, "the dense weights");
  d_weights_.reserve(*queue_, means.layout.dense_size, "the gradient of the dense weights");
  loss_.reserve(*queue_, 1, "the loss");
  scale_.reserve(*queue_, 2, "the factor of the loss");
  overflow_.reserve(*queue_, 1, "a flag");
  header_.operation = wire::Operation::Computed;
  header_.errand = std::make_unique<wire::ErrandT>();
}

// In a synchronous job a step's batches share a pull, and otherwise those that wait together do. A
// CPU's threads take one at a time, to leave the others theirs.
void Accelerator::serve() {
  constexpr size_t kMostTogether = 8;
  const size_t most = queue_->is_host() ? 1 : kMostTogether;
  for (wire::ErrandT errand;; waiting_.clear()) {
    while (waiting_.size() < most) {
      auto next = means_.mesh.take_any(ErrandLayout::kCommunicator, waiting_.empty());
      if (!next) break;
      waiting_.push_back(std::move(*next));
    }
    if (!means_.synchronous) weights_step_.reset();
    for (const auto& [worker, parcel] : waiting_) {
      if (parcel.header().errand() == nullptr) throw Error("a worker sent a parcel with no errand");
      parcel.header().errand()->UnPackTo(&errand);
      if (!weights_step_ || (means_.synchronous && weights_step_ != errand.step)) pull(errand.step);
      answer(worker, errand, parcel.payload->span());
      ++batches_;
      means_.pulse.beat();
    }
  }
}

// The worker's own pull has opened that step on every shard.
void Accelerator::pull(uint64_t step) {
  means_.client.pull(ticket_, no_keys_, {step, false, no_rows_.data(), weights_.host()});
  means_.client.wait(ticket_);
  weights_.upload(*queue_, 0, means_.layout.dense_size);
  weights_step_ = step;
}

void Accelerator::answer(size_t worker, const wire::ErrandT& errand,
                         std::span<const std::byte> payload) {
  const graph::Graph& graph = means_.training.graph();
  const ErrandLayout at(graph.signature(), graph.imports().width, means_.layout.dense_size, errand,
                        has_seeds_);
  if (payload.size() != at.request * sizeof(float) || errand.slice_rows == 0)
    throw Error("a worker's errand has the wrong size");
  request_.reserve(*queue_, at.request + 1, "a batch");
  reply_.reserve(*queue_, at.d_weights + 1, "a batch's outputs and gradient");
  if (!payload.empty()) queue_->transfer(request_.data(), payload.data(), payload.size());
  scale_.host()[0] = errand.scale;
  scale_.host()[1] = errand.scale > 0 ? 1 / errand.scale : 0;
  *overflow_.host() = 0;
  scale_.upload(*queue_, 0, 2);
  overflow_.upload(*queue_, 0, 1);
  compute(errand, at);
  reply_.download(*queue_, 0, at.d_weights);
  d_weights_.download(*queue_, 0, at.reply - at.d_weights);
  loss_.download(*queue_, 0, 1);
  overflow_.download(*queue_, 0, 1);
  queue_->finish();

  header_.communicator = errand.ticket;
  header_.bytes = at.reply * sizeof(float);
  *header_.errand = {.loss = *loss_.host(), .has_overflowed = *overflow_.host() != 0};
  const std::array<net::Bytes, 2> parts{
      std::as_bytes(std::span(reply_.host(), at.d_weights)),
      std::as_bytes(std::span(d_weights_.host(), at.reply - at.d_weights))};
  means_.mesh.post(worker, header_, parts, loans_);
  means_.mesh.flush(loans_, worker);
}

void Accelerator::compute(const wire::ErrandT& errand, const ErrandLayout& at) {
  graph::Executor& executor = errand.trains ? trainer_ : evaluator_;
  const graph::Schedule& schedule = errand.trains ? means_.training : means_.evaluating;
  const size_t crossing = schedule.graph().imports().width;
  const size_t rows = errand.examples;
  const size_t slices = (rows + errand.slice_rows - 1) / errand.slice_rows;
  const float* request = request_.data();
  graph::Feed feed{
      .examples = rows,
      .dense_input = request + at.dense_input,
      .labels = request + at.labels,
      .weights = weights_.device(),
      .d_weights = d_weights_.device(),
      .loss = loss_.device(),
      .example_weights = errand.has_weights ? request + at.weights : nullptr,
      .keys = has_seeds_ ? reinterpret_cast<const uint32_t*>(request + at.seeds) : nullptr,
      .scale = errand.scale > 0 ? scale_.device() : nullptr,
      .overflow = overflow_.device()};
  for (size_t first = 0; first < std::max<size_t>(1, rows); first += errand.slice_rows) {
    feed.border = {request + first * crossing,
                   errand.trains ? reply_.device() + at.d_values + first * crossing : nullptr};
    executor.begin(feed, {first, std::min<size_t>(errand.slice_rows, rows - first), first > 0,
                          first > 0, means_.step.averages_merged ? 1 : static_cast<float>(slices)});
    executor.run(0, schedule.steps().size());
    if (rows == 0) return;
    const ConstMatrix outputs = executor.output();
    queue_->copy(outputs,
                 {reply_.device() + first * outputs.columns, outputs.rows, outputs.columns});
  }
}

void Accelerator::count(Counters& counters) const {
  counters["ops"] = means_.training.ops();
  counters["batches"] += batches_;
}

}  // namespace flotilla::train
