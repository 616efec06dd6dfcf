// The steps of a schedule, their order, and their memory.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/op.h"

namespace flotilla::graph {

// Memory for a value, a gradient or a step's scratch, from the first step that uses it to the last.
struct Slot {
  static constexpr size_t kNone = SIZE_MAX;

  size_t width = 0;  // These three are in floats for each example.
  size_t stride = 0;
  size_t offset = 0;
  bool is_pinned = false;  // It shares its memory with no other.
};

// One call of an op, or the loss.
struct Step {
  enum class Kind { kForward, kLoss, kBackward };

  // Calls `visit(slot, whether it writes it)`.
  template <class Visit>
  void for_slots(const Visit& visit) const {
    const auto each = [&](size_t slot, bool writes) {
      if (slot != Slot::kNone) visit(slot, writes);
    };
    for (const size_t input : inputs) each(input, false);
    each(output, kind == Kind::kForward);
    each(scratch, true);
    each(d_output, true);
    for (const size_t gradient : d_inputs) each(gradient, true);
  }

  Kind kind = Kind::kForward;
  size_t node = 0;
  size_t phase = 0;
  bool repeats = false;  // It computes an output again.
  // Slots, or kNone for what it does not use, and for the dense input.
  std::vector<size_t> inputs;
  size_t output = Slot::kNone;
  size_t scratch = Slot::kNone;
  std::vector<size_t> d_inputs;
  size_t d_output = Slot::kNone;

  // For each parameter whose gradient it sets, whether an earlier step has set that too.
  std::vector<bool> is_added;
  Run meeting;                 // Of its notes, to be summed over all lanes before its node goes on.
  size_t wave = 0;             // Steps of one wave may run side by side.
  std::vector<size_t> births;  // Slots whose gaps it has to zero first.
};

// Sorts the steps so that each comes as early as its data allows, and sets their waves. What they
// write is written in the same order as before.
void order_by_data(std::vector<Step>& steps, const std::vector<Node>& nodes,
                   const std::vector<Traits>& traits, size_t slots, size_t parameters);

// Gives a step that works in place the slot of an input that no later step uses.
void merge_in_place(std::vector<Step>& steps, std::vector<Slot>& slots,
                    const std::vector<Traits>& traits);

// Sets the offsets, so that slots which are in use at once do not overlap. Returns their end.
size_t place_slots(const std::vector<Step>& steps, std::vector<Slot>& slots);

}  // namespace flotilla::graph
