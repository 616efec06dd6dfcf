// The kernels of the dense layers.
#include "backend/cuda/launch.cuh"

namespace flotilla::backend::cuda {
namespace {

constexpr size_t kTileRows = 16;      // A bias's gradient is first summed over so many rows.
constexpr unsigned kRowThreads = 16;  // Where a block adds up, so many threads share a row.
constexpr unsigned kBlockRows = kBlockThreads / kRowThreads;

// A NaN stays a NaN in all of them, so that a run that diverges is noticed.
__device__ float activated(Activation activation, float x) {
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  if (activation == Activation::kSigmoid) return 1 / (1 + expf(-x));
  return activation == Activation::kTanh ? tanhf(x) : x;
}

__device__ float before_activation(Activation activation, float y, float dy) {
  if (activation == Activation::kRelu) return y > 0 ? dy : 0;
  if (activation == Activation::kSigmoid) return dy * y * (1 - y);
  return activation == Activation::kTanh ? dy * (1 - y * y) : dy;
}

// Each field is multiplied by the sum of the fields before it.
__device__ float pairs_of(const float* x, size_t width, size_t dim, size_t i) {
  float sum = 0;
  float pairs = 0;
  for (size_t at = i; at < width; at += dim) {
    pairs += sum * x[at];
    sum += x[at];
  }
  return pairs;
}

// A block takes kRowThreads columns at a time, and shares their rows out among its threads.
__global__ void add_columns(ConstMatrix values, float* totals) {
  __shared__ float parts[kBlockThreads];  // NOLINT(modernize-avoid-c-arrays)
  const unsigned group = threadIdx.x / kRowThreads;
  for (size_t first = size_t{blockIdx.x} * kRowThreads; first < values.columns;
       first += size_t{gridDim.x} * kRowThreads) {
    const size_t c = first + threadIdx.x % kRowThreads;
    float part = 0;
    for (size_t r = group; c < values.columns && r < values.rows; r += kBlockRows)
      part += values.row(r)[c];
    parts[threadIdx.x] = part;
    __syncthreads();
    if (group == 0 && c < values.columns) {
      for (unsigned other = 1; other < kBlockRows; ++other)
        part += parts[threadIdx.x + other * kRowThreads];
      totals[c] = part;
    }
    __syncthreads();
  }
}

__global__ void total_pairs(ConstMatrix x, size_t dim, Matrix out) {
  __shared__ float parts[kBlockThreads];  // NOLINT(modernize-avoid-c-arrays)
  const unsigned lane = threadIdx.x % kRowThreads;
  for (size_t first = size_t{blockIdx.x} * kBlockRows; first < x.rows;
       first += size_t{gridDim.x} * kBlockRows) {
    const size_t r = first + threadIdx.x / kRowThreads;
    float part = 0;
    for (size_t i = lane; r < x.rows && i < dim; i += kRowThreads)
      part += pairs_of(x.row(r), x.columns, dim, i);
    parts[threadIdx.x] = part;
    __syncthreads();  // The row's parts are all there.
    if (lane == 0 && r < x.rows) {
      for (unsigned other = 1; other < kRowThreads; ++other) part += parts[threadIdx.x + other];
      *out.row(r) = part;
    }
    __syncthreads();  // They may be overwritten.
  }
}

}  // namespace

void CudaDevice::zero(Matrix out) const {
  if (out.rows * out.columns == 0) return;
  if (out.rows > 1 && out.stride != out.columns) return copy({}, out);
  check(cudaMemsetAsync(out.data, 0, out.rows * out.columns * sizeof(float), stream()),
        "clear memory");
}

void CudaDevice::copy(ConstMatrix from, Matrix out) const {
  for_each(*this, out.rows, out.columns, [=] __device__(size_t r, size_t c) {
    out.row(r)[c] = r < from.rows && c < from.columns ? from.row(r)[c] : 0;
  });
}

void CudaDevice::add(ConstMatrix from, Matrix out) const {
  for_each(*this, out.rows, out.columns,
           [=] __device__(size_t r, size_t c) { out.row(r)[c] += from.row(r)[c]; });
}

void CudaDevice::sum_columns(ConstMatrix values, float* totals) const {
  launch(*this, add_columns, (values.columns + kRowThreads - 1) / kRowThreads, values, totals);
}

void CudaDevice::activate(Activation activation, const float* bias, Matrix y) const {
  if (activation == Activation::kNone && bias == nullptr) return;
  for_each(*this, y.rows, y.columns, [=] __device__(size_t r, size_t c) {
    y.row(r)[c] = activated(activation, y.row(r)[c] + (bias != nullptr ? bias[c] : 0));
  });
}

void CudaDevice::activate_backward(Activation activation, ConstMatrix y, Matrix dy,
                                   float* d_bias) const {
  if (activation == Activation::kNone && d_bias == nullptr) return;
  if (activation == Activation::kNone) y = dy;
  const size_t tiles = (y.rows + kTileRows - 1) / kTileRows;
  const Matrix sums{scratch<float>(Scratch::kFirst, tiles * y.columns), tiles, y.columns};
  for_each(*this, tiles, y.columns, [=] __device__(size_t tile, size_t c) {
    float sum = 0;
    for (size_t r = tile * kTileRows; r < (tile + 1) * kTileRows && r < y.rows; ++r) {
      const float gradient = before_activation(activation, y.row(r)[c], dy.row(r)[c]);
      dy.row(r)[c] = gradient;
      sum += gradient;
    }
    sums.row(tile)[c] = sum;
  });
  if (d_bias != nullptr) sum_columns(sums, d_bias);
}

void CudaDevice::pair_products(ConstMatrix x, size_t dim, Matrix out) const {
  if (out.columns == 1) {
    return launch(*this, total_pairs, (x.rows * kRowThreads + kBlockThreads - 1) / kBlockThreads, x,
                  dim, out);
  }
  for_each(*this, x.rows, dim, [=] __device__(size_t r, size_t i) {
    out.row(r)[i] = pairs_of(x.row(r), x.columns, dim, i);
  });
}

void CudaDevice::pair_products_backward(ConstMatrix x, size_t dim, ConstMatrix d_out,
                                        Matrix dx) const {
  for_each(*this, x.rows, dim, [=] __device__(size_t r, size_t i) {
    const float gradient = d_out.row(r)[d_out.columns > 1 ? i : 0];
    float sum = 0;
    for (size_t at = i; at < x.columns; at += dim) sum += x.row(r)[at];
    for (size_t at = i; at < x.columns; at += dim) dx.row(r)[at] += gradient * (sum - x.row(r)[at]);
  });
}

}  // namespace flotilla::backend::cuda
