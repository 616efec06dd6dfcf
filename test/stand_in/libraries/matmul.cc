// cuBLASLt's product, D = alpha * op(A) * op(B) + beta * C, on fp32 data.
#include <cublasLt.h>
#include <dnnl.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "libraries/descriptors.h"
#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/stream.h"

extern "C" void omp_set_num_threads(int count);

namespace stand_in {
namespace {

constexpr uint64_t kWorkspaceBytes = 1 << 20;
constexpr uintptr_t kWorkspaceAlignment = 256;
constexpr uint32_t kTensorCoreAlignment = 16;

enum Operand { kA, kB, kC, kD };

struct Problem {
  Operation operation;
  std::array<Layout, 4> layouts;

  bool operator==(const Problem&) const = default;

  bool tf32() const { return operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32; }
  bool transposes(Operand which) const {
    return (which == kA ? operation.on_a : operation.on_b) != CUBLAS_OP_N;
  }
  // The rows and columns of op(A) or op(B).
  std::pair<uint64_t, uint64_t> shape(Operand which) const {
    const Layout& layout = layouts[which];
    if (transposes(which)) return {layout.columns, layout.rows};
    return {layout.rows, layout.columns};
  }
  size_t bytes(Operand which) const {
    const Layout& layout = layouts[which];
    if (layout.rows == 0 || layout.columns == 0) return 0;
    return ((layout.columns - 1) * layout.stride + layout.rows) * sizeof(float);
  }
};

// What the heuristic chose. It serves only the problem for which it was chosen.
struct Algorithm {
  Problem problem;
  uint64_t workspace_bytes = 0;
  std::array<uint32_t, 4> alignments{4, 4, 4, 4};

  bool operator==(const Algorithm&) const = default;
};

// A cublasLtMatmulAlgo_t holds a position in this, plus one.
auto& algorithms = *new std::vector<Algorithm>;

struct Product {
  Problem problem;
  float alpha, beta;
  std::array<const float*, 4> data;
  float* out;

  // With beta = 0, C is not read.
  size_t bytes(Operand which) const { return which == kC && beta == 0 ? 0 : problem.bytes(which); }
};

Problem problem_of(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                   cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  return {operation_of(operation), {layout_of(a), layout_of(b), layout_of(c), layout_of(d)}};
}

cublasStatus_t validate(const Problem& problem) {
  const auto& [a, b, c, d] = problem.layouts;
  const auto [m, k] = problem.shape(kA);
  const auto [depth, n] = problem.shape(kB);
  for (const Layout& layout : problem.layouts) {
    if (!layout.supported) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (std::cmp_less(layout.stride, layout.rows)) return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (a.type != b.type || problem.operation.scale != CUDA_R_32F || k != depth || c.rows != m ||
      c.columns != n || d.rows != m || d.columns != n) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool fp32 = a.type == CUDA_R_32F && c.type == CUDA_R_32F && d.type == CUDA_R_32F;
  return fp32 && (problem.tf32() || problem.operation.compute == CUBLAS_COMPUTE_32F)
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_NOT_SUPPORTED;
}

Algorithm choose(const Problem& problem, const Preference& preference) {
  Algorithm algorithm{problem, std::min(preference.workspace_bytes, kWorkspaceBytes)};
  const auto is_round = [](const Layout& layout) { return layout.stride % 4 == 0; };
  if (problem.tf32() && std::ranges::all_of(problem.layouts, is_round)) {
    for (const Operand which : {kA, kB, kC, kD}) {
      algorithm.alignments[which] =
          std::clamp<uint32_t>(preference.alignments[which], sizeof(float), kTensorCoreAlignment);
    }
  }
  return algorithm;
}

cublasStatus_t refusal(cublasStatus_t status, const std::string& why) {
  complain("cublasLtMatmul: " + why);
  return status;
}

cublasStatus_t check_operands(const Product& product, const Algorithm& algorithm) {
  for (const Operand which : {kA, kB, kC, kD}) {
    const char name = "ABCD"[which];
    const float* data = product.data[which];
    if (reinterpret_cast<uintptr_t>(data) % algorithm.alignments[which] != 0) {
      return refusal(CUBLAS_STATUS_NOT_SUPPORTED, fmt::format("{} is not aligned to {} bytes", name,
                                                              algorithm.alignments[which]));
    }
    if (!is_reachable(data, product.bytes(which), current_device())) {
      return refusal(CUBLAS_STATUS_INVALID_VALUE,
                     fmt::format("the {} bytes of {} are not in one allocation on this device",
                                 product.bytes(which), name));
    }
  }
  if (product.out == product.data[kA] || product.out == product.data[kB]) {
    return refusal(CUBLAS_STATUS_INVALID_VALUE, "D is also a factor");
  }
  return CUBLAS_STATUS_SUCCESS;
}

// Tensor cores keep 10 bits of the mantissa.
std::vector<float> to_tf32(const float* data, size_t bytes) {
  std::vector<float> rounded(data, data + bytes / sizeof(float));
  for (float& value : rounded) {
    const uint32_t bits = (std::bit_cast<uint32_t>(value) + 0x1000) & ~uint32_t{0x1FFF};
    if (!std::isnan(value)) value = std::bit_cast<float>(bits);
  }
  return rounded;
}

void multiply(const Product& product) {
  for (const Operand which : {kA, kB, kC, kD}) {
    if (!expose(product.data[which], product.bytes(which))) return;
  }
  const Problem& problem = product.problem;
  const auto& [a, b, c, d] = problem.layouts;
  for (uint64_t column = 0; column < d.columns; ++column) {
    float* to = product.out + column * d.stride;
    if (product.beta == 0) {
      std::fill_n(to, d.rows, 0.0F);
    } else {
      const float* from = product.data[kC] + column * c.stride;
      std::transform(from, from + d.rows, to, [&](float value) { return product.beta * value; });
    }
  }
  const uint64_t depth = problem.shape(kA).second;
  if (depth == 0) return;

  const float* left = product.data[kA];
  const float* right = product.data[kB];
  std::vector<float> rounded_left, rounded_right;
  if (problem.tf32()) {
    rounded_left = to_tf32(left, product.bytes(kA));
    rounded_right = to_tf32(right, product.bytes(kB));
    left = rounded_left.data();
    right = rounded_right.data();
  }
  // oneDNN is row-major: it sees every matrix transposed, so the factors change places.
  omp_set_num_threads(1);
  const dnnl_status_t status = dnnl_sgemm(
      problem.transposes(kB) ? 'T' : 'N', problem.transposes(kA) ? 'T' : 'N', d.columns, d.rows,
      depth, product.alpha, right, b.stride, left, a.stride, 1, product.out, d.stride);
  if (status != dnnl_success) die("oneDNN refused a product");
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  const Turn turn;
  check_handle(handle);
  *found = 0;
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  const Problem problem = problem_of(operation, a, b, c, d);
  if (const cublasStatus_t status = validate(problem)) return status;
  const Algorithm algorithm = choose(problem, preference_of(preference));
  const size_t position = std::ranges::find(algorithms, algorithm) - algorithms.begin();
  if (position == algorithms.size()) algorithms.push_back(algorithm);
  *results = {.algo = {{position + 1}}, .workspaceSize = algorithm.workspace_bytes};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const Turn turn;
  check_handle(handle);
  if (standing_error() != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
  const Problem problem = problem_of(operation, a_layout, b_layout, c_layout, d_layout);
  if (const cublasStatus_t status = validate(problem)) return status;
  if (problem.bytes(kD) == 0) return CUBLAS_STATUS_EXECUTION_FAILED;

  Algorithm algorithm{problem};
  if (chosen != nullptr) {
    const size_t position = chosen->data[0] - 1;
    if (position >= algorithms.size() || algorithms[position].problem != problem) {
      return refusal(CUBLAS_STATUS_NOT_SUPPORTED, "the algorithm was not chosen for this problem");
    }
    algorithm = algorithms[position];
  }
  if (workspace_bytes < algorithm.workspace_bytes ||
      reinterpret_cast<uintptr_t>(workspace) % kWorkspaceAlignment != 0 ||
      !is_reachable(workspace, workspace_bytes, current_device())) {
    return refusal(CUBLAS_STATUS_INVALID_VALUE, "the workspace is short, misaligned or elsewhere");
  }
  const auto floats = [](const void* data) { return static_cast<const float*>(data); };
  const Product product{problem,
                        *floats(alpha),
                        *floats(beta),
                        {floats(a), floats(b), floats(c), floats(d)},
                        static_cast<float*>(d)};
  if (const cublasStatus_t status = check_operands(product, algorithm)) return status;
  return submit_kernel(stream_of(stream), [product] { multiply(product); }) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}
