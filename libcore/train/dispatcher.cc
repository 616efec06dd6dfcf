#include "train/dispatcher.h"

#include <algorithm>

namespace flotilla::train {

Dispatcher::Dispatcher(const Workplace& work, const Options& options)
    : work_(work),
      options_(options),
      schedule_(options.trains ? work.training : work.evaluating),
      has_seeds_(work.graph.draws()),
      berths_(static_cast<size_t>(work.step.most_away)),
      executor_(schedule_, work.device, berths_.size()) {
  for (Berth& berth : berths_) {
    berth.header.operation = wire::Operation::Compute;
    berth.header.errand = std::make_unique<wire::ErrandT>();
  }
}

ErrandLayout Dispatcher::layout_of(const Berth& berth) const {
  return {work_.graph.signature(), schedule_.graph().exports().width, work_.layout.dense_size,
          *berth.header.errand, has_seeds_};
}

uint32_t Dispatcher::ticket_of(size_t berth) const {
  return static_cast<uint32_t>(1 + options_.thread * berths_.size() + berth);
}

void Dispatcher::send(Task& task) {
  const Accelerators& all = *work_.accelerators;
  const size_t number = sent_ % berths_.size();
  Berth& berth = berths_[number];
  graph::Feed feed = task.feed(nullptr);
  *berth.header.errand = {.ticket = ticket_of(number),
                          .step = task.pulled_step,
                          .examples = static_cast<uint32_t>(feed.examples),
                          .slice_rows = static_cast<uint32_t>(options_.slice_rows),
                          .trains = options_.trains,
                          .has_weights = feed.example_weights != nullptr,
                          .scale = feed.scale != nullptr ? *feed.scale : 0};
  const ErrandLayout at = layout_of(berth);
  berth.values.reset(at.dense_input + 1);
  feed.border = {.out = berth.values.data(), .d_out = berth.values.data()};
  feed.loss = nullptr;
  executor_.use(number);
  executor_.begin(feed, {.count = feed.examples, .adds_gradient = true});
  executor_.run(0, schedule_.loss_step());

  const auto part = [](const auto* values, size_t count) {
    return std::as_bytes(std::span(values, count));
  };
  const std::array payload{
      part(berth.values.data(), at.dense_input), part(feed.dense_input, at.labels - at.dense_input),
      part(feed.labels, at.weights - at.labels), part(feed.example_weights, at.seeds - at.weights),
      part(feed.keys, at.request - at.seeds)};
  berth.header.bytes = at.request * sizeof(float);
  berth.accelerator = all.first + (work_.own_lanes.first + options_.thread + sent_) % all.count;
  all.mesh.post(berth.accelerator, berth.header, payload, all.mesh.loans(ticket_of(number)));
  task.is_away = true;
  most_away_ = std::max(most_away_, ++sent_ - finished_);
}

void Dispatcher::finish(Task& task) {
  const size_t number = finished_++ % berths_.size();
  Berth& berth = berths_[number];
  const ErrandLayout at = layout_of(berth);
  collective::Mesh& mesh = work_.accelerators->mesh;
  wire::ParcelT expected;
  expected.operation = wire::Operation::Computed;
  expected.communicator = ticket_of(number);
  expected.bytes = at.reply * sizeof(float);
  const collective::Mesh::Parcel answer = mesh.take(berth.accelerator, expected);
  mesh.flush(mesh.loans(ticket_of(number)), berth.accelerator);
  const wire::Errand* errand = answer.header().errand();
  if (errand == nullptr || answer.payload->size() != at.reply * sizeof(float))
    throw Error("an accelerator's answer has the wrong size");
  const auto* floats = reinterpret_cast<const float*>(answer.payload->data());
  task.is_away = false;
  *task.loss.host() = errand->loss();
  work_.pulse.beat();
  if (!options_.trains) {
    std::copy_n(floats, at.d_values, task.outputs.host());
    return;
  }
  std::copy(floats + at.d_values, floats + at.d_weights, berth.values.data());
  std::copy(floats + at.d_weights, floats + at.reply, task.d_weights.host());
  executor_.use(number);
  const graph::Feed& feed = executor_.feed();
  work_.device.zero({feed.d_rows, 1, task.row_floats()});
  executor_.run(schedule_.loss_step(), schedule_.steps().size());
  if (feed.scale != nullptr) {
    *feed.overflow = errand->has_overflowed() ? 1 : 0;
    graph::unscale(work_.device, feed, {feed.d_rows, task.row_floats()});
  }
  const graph::Signature& signature = work_.graph.signature();
  if (work_.tally.wants_scores() && signature.heads[0].loss == backend::Loss::kBinary)
    work_.tally.add_scores({floats, feed.examples, signature.outputs()},
                           {feed.labels, feed.examples, signature.heads.size()});
}

void Dispatcher::count(Counters& counters) const {
  counters["most_away"] = std::max(counters["most_away"], most_away_);
}

}  // namespace flotilla::train
