#include "graph/signature.h"

#include <algorithm>

#include "backend/losses.h"

namespace flotilla::graph {

size_t Signature::outputs() const {
  size_t count = 0;
  for (const Head& head : heads) count += head.width;
  return count;
}

size_t Signature::scores() const {
  size_t count = 0;
  for (const Head& head : heads) count += head.scores();
  return count;
}

void Signature::correct(const float* outputs, float* corrected) const {
  std::copy_n(outputs, scores(), corrected);
  corrected[0] += logit_shift;
}

void Signature::score(const float* outputs, float* scores) const {
  correct(outputs, scores);
  for (const Head& head : heads) {
    backend::row_scores(head.loss, scores, head.width, scores);
    scores += head.scores();
  }
}

}  // namespace flotilla::graph
