#include "backend/cpu/kernels.h"
#include "backend/losses.h"

namespace flotilla::backend::cpu {

double loss(Loss loss, ConstMatrix outputs, const float* labels, Matrix d_outputs) {
  double sum = 0;
  for (size_t r = 0; r < outputs.rows; ++r) {
    sum += row_loss(loss, outputs.row(r), outputs.columns, labels[r], d_outputs.row(r));
  }
  return sum;
}

void scores(Loss loss, ConstMatrix outputs, Matrix scores) {
  for (size_t r = 0; r < outputs.rows; ++r) {
    row_scores(loss, outputs.row(r), outputs.columns, scores.row(r));
  }
}

}  // namespace flotilla::backend::cpu
