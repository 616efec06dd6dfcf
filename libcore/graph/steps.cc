#include "graph/steps.h"

#include <algorithm>
#include <numeric>

namespace flotilla::graph {
namespace {

// In waves, with both ends.
struct Life {
  size_t first = SIZE_MAX;
  size_t last = 0;
  size_t last_users = 0;
};

std::vector<Life> lives_of(const std::vector<Step>& steps, const std::vector<Slot>& slots) {
  std::vector<Life> lives(slots.size());
  for (const Step& step : steps) {
    step.for_slots([&](size_t slot, bool /*writes*/) {
      Life& own = lives[slot];
      own = {std::min(own.first, step.wave), step.wave,
             own.last == step.wave ? own.last_users + 1 : 1};
    });
  }
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    if (slots[slot].is_pinned) lives[slot] = {0, SIZE_MAX};
  }
  return lives;
}

}  // namespace

void order_by_data(std::vector<Step>& steps, const std::vector<Node>& nodes,
                   const std::vector<Traits>& traits, size_t slots, size_t parameters) {
  // For each slot, each node's notes, each parameter's gradient and the rows': the first waves in
  // which it may be read, and written.
  std::vector<std::array<size_t, 2>> free(slots + nodes.size() + parameters + 1);
  for (Step& step : steps) {
    const auto for_uses = [&](const auto& visit) {
      step.for_slots(visit);
      visit(slots + step.node, true);
      if (step.kind != Step::Kind::kBackward) return;
      for (const size_t parameter : nodes[step.node].parameters)
        visit(slots + nodes.size() + parameter, true);
      if (traits[step.node].looks_up()) visit(free.size() - 1, true);
    };
    step.wave = 0;
    for_uses([&](size_t used, bool writes) {
      step.wave = std::max(step.wave, free[used][writes ? 1 : 0]);
    });
    for_uses([&](size_t used, bool writes) {
      free[used] = {writes ? step.wave + 1 : free[used][0], std::max(free[used][1], step.wave + 1)};
    });
  }
  std::ranges::stable_sort(steps, {}, &Step::wave);
}

void merge_in_place(std::vector<Step>& steps, std::vector<Slot>& slots,
                    const std::vector<Traits>& traits) {
  std::vector<Life> lives = lives_of(steps, slots);
  for (const Step& step : steps) {
    if (step.kind != Step::Kind::kForward || !traits[step.node].works_in_place) continue;
    const size_t output = step.output;
    const auto is_spent = [&](size_t input) {
      return input != Slot::kNone && lives[input].last == step.wave &&
             std::cmp_equal(lives[input].last_users, std::ranges::count(step.inputs, input)) &&
             slots[input].width == slots[output].width &&
             slots[input].stride == slots[output].stride;
    };
    const auto found = std::ranges::find_if(step.inputs, is_spent);
    if (found == step.inputs.end() || lives[output].first != step.wave || slots[output].is_pinned)
      continue;
    const size_t input = *found;
    lives[input] = {lives[input].first, lives[output].last, lives[output].last_users};
    for (Step& other : steps) {
      std::ranges::replace(other.inputs, output, input);
      if (other.output == output) other.output = input;
    }
  }
}

// The largest go first, each into the first gap that takes it.
size_t place_slots(const std::vector<Step>& steps, std::vector<Slot>& slots) {
  const std::vector<Life> lives = lives_of(steps, slots);
  std::vector<size_t> waiting(slots.size());
  std::iota(waiting.begin(), waiting.end(), 0);
  std::ranges::stable_sort(waiting, std::greater(),
                           [&](size_t slot) { return slots[slot].stride; });
  std::vector<size_t> placed;  // By offset.
  size_t end = 0;
  for (const size_t slot : waiting) {
    if (lives[slot].first == SIZE_MAX) continue;
    Slot& own = slots[slot];
    for (const size_t other : placed) {
      if (lives[other].last < lives[slot].first || lives[slot].last < lives[other].first) continue;
      if (own.offset + own.stride <= slots[other].offset) break;
      own.offset = std::max(own.offset, slots[other].offset + slots[other].stride);
    }
    placed.insert(std::ranges::upper_bound(placed, own.offset, {},
                                           [&](size_t each) { return slots[each].offset; }),
                  slot);
    end = std::max(end, own.offset + own.stride);
  }
  return end;
}

}  // namespace flotilla::graph
