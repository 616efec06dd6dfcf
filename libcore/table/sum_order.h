// The fixed order in which the gradients of a synchronous step are added.
//
// Lanes are the leaves of a binary tree: 0+1 and 2+3, then those two sums, and so on. A lane that
// has nothing to add is skipped. Whoever holds a whole subtree may add it up first and pass the sum
// on under the subtree's first lane; the bits of the total stay the same.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>

namespace flotilla::table {

// Adds up `terms`, whose member `lane` rises, by calls of `add(into, from)`. The total is in the
// first term.
template <class Term, class Add>
void sum_in_tree_order(std::span<Term> terms, const Add& add) {
  if (terms.size() < 2) return;
  const size_t bit = std::bit_floor<size_t>(terms.front().lane ^ terms.back().lane);
  const auto right = std::partition_point(terms.begin(), terms.end(),
                                          [&](const Term& term) { return (term.lane & bit) == 0; });
  sum_in_tree_order(std::span<Term>(terms.begin(), right), add);
  sum_in_tree_order(std::span<Term>(right, terms.end()), add);
  add(terms.front(), *right);
}

// The number of lanes in the largest subtree that starts at lane `first` and stops before `end`,
// in a job of `lanes` lanes.
constexpr size_t subtree_size(size_t first, size_t end, size_t lanes) {
  size_t size = 1;
  while (first % (2 * size) == 0 && first + size < end &&
         std::min(first + 2 * size, lanes) <= end) {
    size *= 2;
  }
  return std::min(size, end - first);
}

}  // namespace flotilla::table
