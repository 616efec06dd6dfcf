#include "graph/executor.h"

#include <fmt/core.h>

#include <algorithm>

#include "graph/expression.h"

namespace flotilla::graph {

void unscale(const backend::Device& queue, const Feed& feed, std::span<float> gradients) {
  static const backend::Formula product =
      compile({{Expression::matrix(0) * Expression::vector(1)}});
  const size_t size = gradients.size();
  queue.evaluate(
      product,
      {1, size, 1, {{{gradients.data(), size}, {feed.scale + 1}}}, {{{gradients.data(), size}}}});
  queue.check_finite(gradients, feed.overflow);
}

Executor::Executor(const Schedule& schedule, const backend::Device& device, size_t berths)
    : schedule_(schedule),
      layout_(schedule.graph().layout()),
      device_(device),
      hands_(schedule.most_at_once()),
      team_(device.is_host() ? hands_.size() : 1, "ops"),
      berths_(berths, {.gradients = std::vector<Gradient>(schedule.nodes().size())}) {
  for (Hand& hand : hands_) {
    if (&hand != hands_.data()) hand.own_queue = device.make_queue();
    hand.queue = hand.own_queue ? hand.own_queue.get() : &device;
  }
  for (const Node& node : schedule.nodes()) {
    size_t floats = 0;
    for (const size_t p : node.parameters) floats += layout_.parameters[p].run().size;
    most_spared_ = std::max(most_spared_, floats);
  }
}

void Executor::reserve(size_t examples) {
  if (schedule_.floats(examples) <= own_->memory.capacity()) return;
  const Node& widest = *std::ranges::max_element(schedule_.graph().nodes(), {},
                                                 [](const Node& node) { return node.shape.width; });
  own_->memory.reserve(device_, schedule_.floats(examples),
                       fmt::format("the activations of {} rows, at their widest in '{}' {}",
                                   examples, widest.name, widest.shape.describe()));
  own_->rows = 0;
}

void Executor::drop_scope() {
  for (Berth& berth : berths_) berth.most_examples = 0;
}

size_t Executor::reserved_floats() const {
  size_t floats = 0;
  for (const Berth& berth : berths_) floats += berth.memory.capacity();
  return floats;
}

Matrix Executor::view(size_t slot, size_t node) const {
  const size_t width = schedule_.nodes()[node].shape.width;
  if (slot == Slot::kNone) return {nullptr, own_->piece.count, width};
  const Slot& own = schedule_.slots()[slot];
  return {own_->memory.data() + own.offset * own_->rows, own_->piece.count, width, own.stride};
}

void Executor::begin(const Feed& feed, const Piece& piece) {
  own_->most_examples = std::max({own_->most_examples, piece.count, size_t{1}});
  reserve(own_->most_examples);
  const size_t rows = Schedule::rows_for(own_->most_examples);
  // A GPU's products read the gaps between rows.
  if (std::exchange(own_->rows, rows) != rows && !device_.is_host())
    device_.zero({own_->memory.data(), 1, floats()});

  const Signature& signature = schedule_.graph().signature();
  const auto skip = [&](auto*& values, size_t width) {
    if (values != nullptr) values += piece.first * width;
  };
  own_->piece = piece;
  own_->feed = feed;
  own_->feed.examples = piece.count;
  own_->feed.cells.examples = feed.examples;
  own_->feed.cells.first = piece.first;
  skip(own_->feed.dense_input, signature.dense_width);
  skip(own_->feed.labels, signature.heads.size());
  skip(own_->feed.example_weights, 1);
  skip(own_->feed.keys, 1);
  std::ranges::fill(own_->gradients, Gradient());
}

void Executor::run(const Feed& feed) {
  begin(feed, {.count = feed.examples});
  run(0, schedule_.steps().size());
}

void Executor::run(size_t first_step, size_t end_step) {
  if (first_step == 0 && own_->piece.count == 0 && schedule_.trains() && !own_->piece.adds_gradient)
    device_.zero({own_->feed.d_weights, 1, layout_.dense_size});
  for (size_t step = first_step; step < end_step; step = schedule_.end_of_wave(step))
    run_wave(std::span(schedule_.steps()).subspan(step, schedule_.end_of_wave(step) - step));
}

void Executor::run_wave(std::span<const Step> steps) {
  const size_t count = watcher_ != nullptr ? 1 : std::min(steps.size(), hands_.size());
  const auto work = [&](size_t hand) {
    for (size_t i = hand; i < steps.size() && hand < count; i += count)
      perform(steps[i], hands_[hand]);
  };
  if (count == 1) return work(0);
  if (device_.is_host()) return team_.run(work);
  device_.set(started_);
  work(0);
  for (size_t number = 1; number < count; ++number) {
    Hand& hand = hands_[number];
    hand.queue->follow(started_);
    work(number);
    hand.queue->set(hand.done);
    device_.follow(hand.done);
  }
}

Frame Executor::frame_of(const Step& step, Hand& hand) {
  const Node& node = schedule_.nodes()[step.node];
  hand.inputs.clear();
  hand.d_inputs.clear();
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const size_t input = node.inputs[i];
    hand.inputs.push_back(view(step.inputs[i], input));
    if (input == 0) hand.inputs.back().data = own_->feed.dense_input;
    if (step.kind != Step::Kind::kBackward) continue;
    const bool is_wanted = step.d_inputs[i] != Slot::kNone;
    if (is_wanted) own_->gradients[input].matrix = view(step.d_inputs[i], input);
    hand.d_inputs.push_back(is_wanted ? &own_->gradients[input] : nullptr);
  }
  hand.weights.clear();
  for (const size_t p : node.parameters)
    hand.weights.push_back(own_->feed.weights + layout_.parameters[p].offset);

  const auto is_spared = [&](size_t i) { return step.is_added[i] || own_->piece.adds_gradient; };
  const auto run_of = [&](size_t i) { return layout_.parameters[node.parameters[i]].run(); };
  size_t spared = 0;
  for (size_t i = 0; i < step.is_added.size(); ++i) spared += is_spared(i) ? run_of(i).size : 0;
  if (spared > 0)
    hand.spare.reserve(*hand.queue, most_spared_, "the gradient of a layer's parameters");
  hand.d_weights.clear();
  for (size_t i = 0; i < step.is_added.size(); ++i)
    hand.d_weights.push_back(is_spared(i) ? hand.spare.data() + (spared -= run_of(i).size)
                                          : own_->feed.d_weights + run_of(i).offset);

  return {.device = *hand.queue,
          .feed = own_->feed,
          .trains = schedule_.trains(),
          .precision = schedule_.passes().precision,
          .has_stale_weights = schedule_.passes().has_stale_weights,
          .phase = step.phase,
          .inputs = hand.inputs,
          .output = view(step.output, step.node),
          .d_inputs = hand.d_inputs,
          .d_output = view(step.d_output, step.node),
          .weights = hand.weights,
          .d_weights = hand.d_weights,
          .notes = notes(step.node),
          .scratch = view(step.scratch, step.node).data};
}

void Executor::perform(const Step& step, Hand& hand) {
  const backend::Device& queue = *hand.queue;
  if (own_->piece.count == 0 && step.kind != Step::Kind::kLoss) {
    if (step.meeting.size > 0) queue.zero({meeting(step), 1, step.meeting.size});
    return;
  }
  for (const size_t slot : step.births) {
    const Slot& own = schedule_.slots()[slot];
    queue.zero({own_->memory.data() + own.offset * own_->rows + own.width, own_->piece.count,
                own.stride - own.width, own.stride});
  }
  const Frame frame = frame_of(step, hand);
  const Op& op = *schedule_.nodes()[step.node].op;
  if (step.kind == Step::Kind::kForward) op.forward(frame);
  if (step.kind == Step::Kind::kLoss && own_->feed.loss != nullptr) compute_loss(step, queue);
  if (step.kind == Step::Kind::kBackward) op.backward(frame);
  if (watcher_ != nullptr) watcher_->after(step, frame);
  hand_over_gradients(step, frame);
}

void Executor::compute_loss(const Step& step, const backend::Device& queue) {
  const Matrix outputs = view(step.output, step.node);
  const Matrix d_outputs = view(step.d_output, step.node);
  const std::vector<Head>& heads = schedule_.graph().signature().heads;
  for (size_t task = 0, first = 0; task < heads.size(); first += heads[task++].width) {
    const Head& head = heads[task];
    queue.loss(head.loss, outputs.slice(first, head.width),
               {own_->piece.count > 0 ? own_->feed.labels + task : nullptr, heads.size(),
                own_->feed.example_weights, head.factor, task > 0 || own_->piece.adds_loss,
                own_->piece.gain, own_->feed.scale},
               own_->feed.loss, d_outputs.slice(first, head.width));
  }
}

void Executor::hand_over_gradients(const Step& step, const Frame& frame) {
  for (size_t i = 0; i < step.is_added.size(); ++i) {
    const Parameter& own = layout_.parameters[schedule_.nodes()[step.node].parameters[i]];
    float* total = own_->feed.d_weights + own.offset;
    if (own_->feed.scale != nullptr && !own.statistic)
      unscale(frame.device, own_->feed, {frame.d_weights[i], own.size()});
    if (frame.d_weights[i] != total)
      frame.device.add({frame.d_weights[i], 1, own.size()}, {total, 1, own.size()});
  }
}

}  // namespace flotilla::graph
