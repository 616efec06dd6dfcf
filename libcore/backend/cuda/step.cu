// The kernels that end a pass and a step: the loss, and the update.
#include <cfloat>

#include "backend/cuda/optimize.cuh"
#include "backend/losses.h"

namespace flotilla::backend::cuda {
namespace {

// The sum of a value of each thread in the block, in a fixed order. Only thread 0 gets it.
__device__ double block_sum(double part) {
  __shared__ double parts[kBlockThreads];  // NOLINT(modernize-avoid-c-arrays)
  __syncthreads();
  parts[threadIdx.x] = part;
  for (unsigned half = kBlockThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
  }
  return threadIdx.x == 0 ? parts[0] : 0;
}

// For one block.
__global__ void add_up(const double* values, size_t count, bool adds, double* sum) {
  double part = 0;
  for (size_t i = threadIdx.x; i < count; i += kBlockThreads) part += values[i];
  part = block_sum(part);
  if (threadIdx.x == 0) *sum = adds ? *sum + part : part;
}

// A block takes a run at a time.
__global__ void measure_runs(DenseUpdate dense, optim::Stage stage, optim::Squares* out) {
  for (size_t run = blockIdx.x; run * kMeasuredFloats < dense.size; run += gridDim.x) {
    const size_t at = run * kMeasuredFloats;
    const size_t left = dense.size - at;
    const Strip strip{dense.from.shifted(at), dense.gradient + at,
                      left < kMeasuredFloats ? left : kMeasuredFloats};
    const optim::Squares own = strip.squares(*dense.update, stage, dense.update->factors.gradient,
                                             threadIdx.x, kBlockThreads);
    const auto of_weights = static_cast<float>(block_sum(own.weights));
    const auto of_measured = static_cast<float>(block_sum(own.measured));
    if (threadIdx.x == 0) out[run] = {of_weights, of_measured};
  }
}

__global__ void update_all(const DenseUpdate* updates, size_t count) {
  for (size_t number = 0; number < count; ++number) {
    const DenseUpdate own = updates[number];
    if (own.veto != nullptr && *own.veto != 0) continue;
    for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < own.size;
         i += size_t{gridDim.x} * blockDim.x) {
      optimize(*own.update, own.update->factors, own.gradient[i], {own.from, own.to, i});
    }
  }
}

}  // namespace

void CudaDevice::loss(Loss loss, ConstMatrix outputs, const Truth& truth, double* sum,
                      Matrix d_outputs) const {
  auto* losses = scratch<double>(Scratch::kFirst, outputs.rows);
  for_each(*this, outputs.rows, 1, [=] __device__(size_t r, size_t /*column*/) {
    losses[r] = weighted_loss(loss, outputs.row(r), outputs.columns, truth, r, d_outputs.row(r));
  });
  launch(*this, add_up, 1, losses, outputs.rows, truth.adds, sum);
}

void CudaDevice::check_finite(std::span<const float> values, uint32_t* veto) const {
  const float* data = values.data();
  for_each(*this, 1, values.size(), [=] __device__(size_t /*row*/, size_t i) {
    if (!(fabsf(data[i]) <= FLT_MAX)) atomicExch(veto, 1U);
  });
}

void CudaDevice::measure(const DenseUpdate& update, optim::Stage stage, optim::Squares* out) const {
  launch(*this, measure_runs, (update.size + kMeasuredFloats - 1) / kMeasuredFloats, update, stage,
         out);
}

void CudaDevice::update(std::span<const DenseUpdate> updates) const {
  size_t longest = 0;
  for (const DenseUpdate& each : updates) longest = std::max(longest, each.size);
  if (longest == 0) return;
  launch(*this, update_all, (longest + kBlockThreads - 1) / kBlockThreads, constant(updates),
         updates.size());
}

}  // namespace flotilla::backend::cuda
