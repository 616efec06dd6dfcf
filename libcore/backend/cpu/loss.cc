#include "backend/cpu/kernels.h"
#include "backend/losses.h"

namespace flotilla::backend::cpu {

double loss(Loss loss, ConstMatrix outputs, const Truth& truth, Matrix d_outputs) {
  double sum = 0;
  for (size_t r = 0; r < outputs.rows; ++r) {
    sum += weighted_loss(loss, outputs.row(r), outputs.columns, truth, r, d_outputs.row(r));
  }
  return sum;
}

}  // namespace flotilla::backend::cpu
