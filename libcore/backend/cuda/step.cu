// The kernels that end a pass and a step: the loss, and the update.
#include <cfloat>

#include "backend/cuda/optimize.cuh"
#include "backend/losses.h"

namespace flotilla::backend::cuda {
namespace {

// For one block.
__global__ void add_up(const double* values, size_t count, double* sum) {
  __shared__ double parts[kBlockThreads];  // NOLINT(modernize-avoid-c-arrays)
  double part = 0;
  for (size_t i = threadIdx.x; i < count; i += kBlockThreads) part += values[i];
  parts[threadIdx.x] = part;
  for (unsigned half = kBlockThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  }
  if (threadIdx.x == 0) *sum = parts[0];
}

}  // namespace

void CudaDevice::loss(Loss loss, ConstMatrix outputs, const float* labels, double* sum,
                      Matrix d_outputs) const {
  auto* losses = scratch<double>(Scratch::kFirst, outputs.rows);
  for_each(*this, outputs.rows, 1, [=] __device__(size_t r, size_t /*column*/) {
    losses[r] = row_loss(loss, outputs.row(r), outputs.columns, labels[r], d_outputs.row(r));
  });
  launch(*this, add_up, 1, losses, outputs.rows, sum);
}

void CudaDevice::scores(Loss loss, ConstMatrix outputs, Matrix scores) const {
  for_each(*this, outputs.rows, 1, [=] __device__(size_t r, size_t /*column*/) {
    row_scores(loss, outputs.row(r), outputs.columns, scores.row(r));
  });
}

void CudaDevice::check_finite(std::span<const float> values, uint32_t* veto) const {
  const float* data = values.data();
  for_each(*this, 1, values.size(), [=] __device__(size_t /*row*/, size_t i) {
    if (!(fabsf(data[i]) <= FLT_MAX)) atomicExch(veto, 1U);
  });
}

void CudaDevice::update(const DenseUpdate& update) const {
  for_each(*this, 1, update.size, [=] __device__(size_t /*row*/, size_t i) {
    if (update.veto != nullptr && *update.veto != 0) return;
    optimize(*update.update, update.gradient[i], update.from, update.to, i);
  });
}

}  // namespace flotilla::backend::cuda
