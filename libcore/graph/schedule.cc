#include "graph/schedule.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace flotilla::graph {

// Writes the steps in the order of the nodes, with a slot for each value and each gradient.
class Schedule::Writer {
 public:
  Writer(Schedule& schedule, const backend::Device& device)
      : own_(schedule),
        nodes_(schedule.nodes_),
        device_(device),
        reuses_(!schedule.trains_ || schedule.passes_.works_in_place ||
                schedule.passes_.recomputes) {
    own_.steps_.clear();
    own_.slots_.clear();
    own_.values_.assign(nodes_.size(), Slot::kNone);
    survey();
    for (size_t node = 1; node < nodes_.size(); ++node) {
      if (nodes_[node].op) write_forward(node, false);
    }
    if (own_.output_ + 1 == nodes_.size())
      own_.steps_.push_back({.kind = Step::Kind::kLoss,
                             .node = own_.output_,
                             .output = own_.values_.back(),
                             .d_output = gradient_of(own_.output_)});
    if (!own_.trains_) return;
    is_there_ = own_.kept_;
    for (size_t node = nodes_.size() - 1; node > 0; --node) {
      if (needs_gradient_[node]) write_backward(node);
    }
  }

 private:
  void survey() {
    for (size_t node = 1; node < nodes_.size(); ++node) {
      const Traits& traits = own_.traits_[node];
      is_packed_[node] = traits.is_packed;
      needs_gradient_[node] =
          traits.looks_up() || traits.passes_gradient || !nodes_[node].parameters.empty();
      for (const size_t input : nodes_[node].inputs) {
        is_packed_[input] = is_packed_[input] || traits.is_packed;
        needs_gradient_[node] = needs_gradient_[node] || needs_gradient_[input];
      }
    }
    std::iota(owners_.begin(), owners_.end(), 0);
    if (device_.is_host() && !own_.passes_.recomputes) choose_owners();
  }

  // A value lies within the output of its last reader, if that extends it. Its gradient is then
  // whole before any other reader adds to it. A GPU's products take no matrix with gaps.
  void choose_owners() {
    std::vector<bool> is_read_later(nodes_.size());
    for (size_t node = nodes_.size() - 1; node > 0; --node) {
      const std::vector<size_t>& inputs = nodes_[node].inputs;
      for (size_t i = inputs.size(); i-- > 0;) {
        if (i == 0 && own_.traits_[node].extends_input && !is_read_later[inputs[0]] &&
            !is_packed_[inputs[0]])
          owners_[inputs[0]] = owners_[node];
        is_read_later[inputs[i]] = true;
      }
    }
  }

  size_t add_slot(size_t node) {
    const size_t width = nodes_[node].shape.width;
    own_.slots_.push_back({width, is_packed_[node] ? width : device_.padded(width)});
    return own_.slots_.size() - 1;
  }

  // On a GPU a slot with gaps has to be cleared if it is shared.
  size_t gradient_of(size_t node) {
    size_t& slot = gradients_[owners_[node]];
    if (slot != Slot::kNone) return slot;
    slot = add_slot(owners_[node]);
    Slot& made = own_.slots_.back();
    made.is_pinned = !reuses_ && !device_.is_host() && made.stride != made.width;
    return slot;
  }

  Step step_of(Step::Kind kind, size_t node, size_t phase, const std::vector<Run>& sums) {
    Step step{kind, node, phase};
    if (own_.passes_.syncs_batch_norm && phase < sums.size()) step.meeting = sums[phase];
    if (const size_t floats = own_.traits_[node].scratch; floats > 0) {
      step.scratch = own_.slots_.size();
      own_.slots_.push_back({floats, floats});
    }
    return step;
  }

  void write_forward(size_t node, bool repeats) {
    size_t& slot = own_.values_[owners_[node]];
    if (repeats || slot == Slot::kNone) slot = add_slot(owners_[node]);
    own_.values_[node] = slot;
    own_.slots_[slot].is_pinned |=
        !reuses_ || node == own_.output_ || std::ranges::count(own_.passes_.watched, node) > 0;
    const std::vector<Run>& sums = own_.traits_[node].forward_sums;
    for (size_t phase = repeats || !own_.trains_ ? sums.size() : 0; phase <= sums.size(); ++phase) {
      Step step = step_of(Step::Kind::kForward, node, phase, sums);
      step.repeats = repeats;
      for (const size_t input : nodes_[node].inputs) step.inputs.push_back(own_.values_[input]);
      if (phase == sums.size()) step.output = own_.values_[node];
      own_.steps_.push_back(std::move(step));
    }
  }

  // The slot of a value, which is computed again if it was dropped.
  size_t recall(size_t node) {
    if (node > 0 && !is_there_[node]) {
      for (const size_t input : nodes_[node].inputs) recall(input);
      write_forward(node, true);
      is_there_[node] = true;
    }
    return own_.values_[node];
  }

  void write_backward(size_t node) {
    const Traits& traits = own_.traits_[node];
    const std::vector<size_t>& inputs = nodes_[node].inputs;
    for (size_t phase = 0; phase <= traits.backward_sums.size(); ++phase) {
      Step step = step_of(Step::Kind::kBackward, node, phase, traits.backward_sums);
      for (size_t i = 0; i < inputs.size(); ++i) {
        step.inputs.push_back(traits.reads_input(i) ? recall(inputs[i]) : Slot::kNone);
        const bool is_wanted = needs_gradient_[inputs[i]] && phase == traits.backward_sums.size();
        step.d_inputs.push_back(is_wanted ? gradient_of(inputs[i]) : Slot::kNone);
      }
      if (traits.keeps_output) step.output = recall(node);
      step.d_output = gradient_of(node);
      for (const size_t parameter : nodes_[node].parameters) {
        if (phase > 0) break;
        step.is_added.push_back(has_gradient_[parameter]);
        has_gradient_[parameter] = true;
      }
      own_.steps_.push_back(std::move(step));
    }
  }

  Schedule& own_;
  const std::vector<Node>& nodes_;
  const backend::Device& device_;
  const bool reuses_;
  // All but the last are for each node.
  std::vector<bool> is_packed_ = std::vector<bool>(nodes_.size());
  std::vector<bool> needs_gradient_ = is_packed_;
  std::vector<bool> is_there_;
  std::vector<size_t> owners_ = std::vector<size_t>(nodes_.size());
  std::vector<size_t> gradients_ = std::vector<size_t>(nodes_.size(), Slot::kNone);
  std::vector<bool> has_gradient_ = std::vector<bool>(own_.graph_->layout().parameters.size());
};

Schedule::Schedule(const Graph& graph, const Passes& passes, const backend::Device& device)
    : Schedule(graph, passes, device, true, graph.nodes().size() - 1) {}

Schedule Schedule::forward(const Graph& graph, Passes passes, const backend::Device& device,
                           std::optional<size_t> output) {
  passes.precision = backend::Precision::kFloat;
  passes.recomputes = false;
  passes.checkpoint_nodes.clear();
  passes.watched = {output.value_or(graph.nodes().size() - 1)};
  return {graph, passes, device, false, passes.watched[0]};
}

Schedule::Schedule(const Graph& graph, Passes passes, const backend::Device& device, bool trains,
                   size_t output)
    : graph_(&graph),
      passes_(std::move(passes)),
      trains_(trains),
      output_(output),
      nodes_(fuse(graph, passes_)),
      traits_(nodes_.size()) {
  const std::vector<bool> is_needed = sources_of(graph.nodes(), output);
  for (size_t node = 1; node < nodes_.size(); ++node) {
    if (!is_needed[node]) nodes_[node] = {};
    if (!nodes_[node].op) continue;
    traits_[node] = nodes_[node].op->traits();
    if (trains && nodes_[node].op->notes(1) > 0) note_takers_.push_back(node);
  }
  std::vector<bool> kept(nodes_.size(), true);
  if (passes_.recomputes && !passes_.checkpoint_nodes.empty()) {
    std::fill_n(kept.begin(), std::ranges::max(passes_.checkpoint_nodes), false);
    for (const size_t node : passes_.checkpoint_nodes) kept[node] = true;
  } else if (passes_.recomputes) {
    lay_out(device, kept);
    const auto most = static_cast<size_t>(2 + 2 * std::sqrt(static_cast<double>(nodes_.size())));
    for (size_t stretches = 2, least = width_; stretches <= most; stretches += 1 + stretches / 8) {
      lay_out(device, choose_checkpoints(nodes_, stretches));
      if (width_ < least) kept = kept_;
      least = std::min(least, width_);
    }
  }
  lay_out(device, std::move(kept));
}

void Schedule::lay_out(const backend::Device& device, std::vector<bool> kept) {
  kept_ = std::move(kept);
  for (const size_t node : passes_.watched) kept_[node] = true;
  const Writer writer(*this, device);
  if (!passes_.is_sequential && !passes_.recomputes)
    order_by_data(steps_, nodes_, traits_, slots_.size(), graph_->layout().parameters.size());
  for (size_t step = 0; step < steps_.size() && passes_.threads == 1; ++step)
    steps_[step].wave = step;
  if (passes_.works_in_place) merge_in_place(steps_, slots_, traits_);
  width_ = place_slots(steps_, slots_);
  std::vector<bool> is_born(slots_.size(), device.is_host());
  for (Step& step : steps_) {
    step.for_slots([&](size_t slot, bool /*writes*/) {
      const Slot& own = slots_[slot];
      if (!is_born[slot] && !own.is_pinned && own.stride > own.width) step.births.push_back(slot);
      is_born[slot] = true;
    });
  }
}

size_t Schedule::loss_step() const {
  return static_cast<size_t>(std::ranges::find(steps_, Step::Kind::kLoss, &Step::kind) -
                             steps_.begin());
}

size_t Schedule::end_of_wave(size_t step) const {
  const size_t wave = steps_[step].wave;
  while (step < steps_.size() && steps_[step].wave == wave) ++step;
  return step;
}

size_t Schedule::steps_to_settle(size_t offset) const {
  const auto is_later = [&](size_t parameter) {
    return graph_->layout().parameters[parameter].offset >= offset;
  };
  size_t step = steps_.size() - 1;
  while (step > 0 && (steps_[step].is_added.empty() ||
                      std::ranges::none_of(nodes_[steps_[step].node].parameters, is_later)))
    --step;
  return end_of_wave(step);
}

bool Schedule::keeps_lanes_apart() const {
  return trains_ && std::ranges::any_of(traits_, [&](const Traits& each) {
           return each.mixes_rows && (each.forward_sums.empty() || !passes_.syncs_batch_norm);
         });
}

bool Schedule::draws() const {
  return trains_ && std::ranges::any_of(traits_, &Traits::draws);
}

size_t Schedule::notes_start(size_t node, size_t examples) const {
  size_t start = width_ * rows_for(examples);
  for (const size_t taker : note_takers_)
    start += taker < node ? rows_for(nodes_[taker].op->notes(rows_for(examples))) : 0;
  return start;
}

size_t Schedule::ops() const {
  return static_cast<size_t>(std::ranges::count_if(steps_, [](const Step& step) {
    return step.kind == Step::Kind::kForward && step.output != Slot::kNone;
  }));
}

size_t Schedule::meetings() const {
  return static_cast<size_t>(
      std::ranges::count_if(steps_, [](const Step& step) { return step.meeting.size > 0; }));
}

size_t Schedule::most_at_once() const {
  size_t most = 1;
  for (size_t step = 0; step < steps_.size(); step = end_of_wave(step))
    most = std::max(most, end_of_wave(step) - step);
  return std::min(most, static_cast<size_t>(passes_.threads));
}

// Those after the last that is dropped go without saying.
std::vector<std::string> Schedule::kept_names() const {
  std::vector<std::string> names;
  size_t end = kept_.size();
  while (end > 1 && kept_[end - 1]) --end;
  for (size_t node = 1; node <= end && node < nodes_.size(); ++node) {
    if (kept_[node] && nodes_[node].op) names.push_back(graph_->nodes()[node].name);
  }
  return end > 1 ? names : std::vector<std::string>{"all"};
}

}  // namespace flotilla::graph
