// cuBLASLt's product, D = alpha * op(A) * op(B) + beta * C, alone or in a strided batch.
#include <cublasLt.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "libraries/descriptors.h"
#include "libraries/numbers.h"
#include "runtime/memory.h"
#include "runtime/process.h"
#include "runtime/stream.h"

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
  uint32_t width(Operand which) const { return width_of(layouts[which].type); }
  bool transposes(Operand which) const {
    return (which == kA ? operation.on_a : operation.on_b) != CUBLAS_OP_N;
  }
  // The rows and columns of op(A) or op(B).
  std::pair<uint64_t, uint64_t> shape(Operand which) const {
    const Layout& layout = layouts[which];
    if (transposes(which)) return {layout.columns, layout.rows};
    return {layout.rows, layout.columns};
  }
  // From the first element to the last, over the whole batch.
  size_t elements(Operand which) const {
    const Layout& layout = layouts[which];
    if (layout.rows == 0 || layout.columns == 0) return 0;
    return (layout.batches - 1) * layout.batch_offset + (layout.columns - 1) * layout.stride +
           layout.rows;
  }
  size_t bytes(Operand which) const { return elements(which) * width(which); }
};

// What the heuristic chose. It serves only the problem for which it was chosen.
struct Algorithm {
  Problem problem;
  uint64_t workspace_bytes = 0;
  std::array<uint32_t, 4> alignments{};  // Beyond those of the elements.

  bool operator==(const Algorithm&) const = default;
};

// A cublasLtMatmulAlgo_t holds a position in this, plus one.
auto& algorithms = *new std::vector<Algorithm>;

struct Product {
  Problem problem;
  float alpha, beta;
  std::array<const void*, 4> data;
  void* out;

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
    if (layout.order != CUBLASLT_ORDER_COL || layout.batch_offset < 0) {
      return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (std::cmp_less(layout.stride, layout.rows) || layout.batches < 1 ||
        layout.batches != d.batches) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
  }
  if (a.type != b.type || problem.operation.scale != CUDA_R_32F || k != depth || c.rows != m ||
      c.columns != n || d.rows != m || d.columns != n) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool typed =
      width_of(a.type) != 0 && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F);
  return typed && (problem.tf32() || problem.operation.compute == CUBLAS_COMPUTE_32F)
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_NOT_SUPPORTED;
}

Algorithm choose(const Problem& problem, const Preference& preference) {
  Algorithm algorithm{problem, std::min(preference.workspace_bytes, kWorkspaceBytes)};
  const auto is_round = [](const Layout& layout) { return layout.stride % 4 == 0; };
  const bool tensor_cores = problem.tf32() || problem.layouts[kA].type != CUDA_R_32F;
  if (tensor_cores && std::ranges::all_of(problem.layouts, is_round)) {
    for (const Operand which : {kA, kB, kC, kD}) {
      algorithm.alignments[which] = std::min(preference.alignments[which], kTensorCoreAlignment);
    }
  }
  return algorithm;
}

cublasStatus_t refusal(cublasStatus_t status, const std::string& why) {
  complain("cublasLtMatmul: " + why);
  return status;
}

// The matrices of a batch may interleave, as long as no two share an element.
bool batches_collide(const Layout& layout) {
  for (int32_t apart = 1; apart < layout.batches; ++apart) {
    const uint64_t shift = apart * layout.batch_offset;
    const uint64_t column = shift / layout.stride, row = shift % layout.stride;
    if (column < layout.columns && row < layout.rows) return true;
    if (column + 1 < layout.columns && layout.stride - row < layout.rows) return true;
  }
  return false;
}

cublasStatus_t check_operands(const Product& product, const Algorithm& algorithm) {
  for (const Operand which : {kA, kB, kC, kD}) {
    const char name = "ABCD"[which];
    const void* data = product.data[which];
    const uint32_t alignment = std::max(algorithm.alignments[which], product.problem.width(which));
    if (reinterpret_cast<uintptr_t>(data) % alignment != 0) {
      return refusal(CUBLAS_STATUS_NOT_SUPPORTED,
                     fmt::format("{} is not aligned to {} bytes", name, alignment));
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
  if (batches_collide(product.problem.layouts[kD])) {
    return refusal(CUBLAS_STATUS_INVALID_VALUE, "the matrices of D overlap");
  }
  return CUBLAS_STATUS_SUCCESS;
}

// A or B as the product sees it. It is copied to `converted` unless it is plain fp32.
const float* factor_of(const Product& product, Operand which, std::vector<float>& converted) {
  const Problem& problem = product.problem;
  const cudaDataType type = problem.layouts[which].type;
  if (type == CUDA_R_32F && !problem.tf32()) return static_cast<const float*>(product.data[which]);
  converted.resize(problem.elements(which));
  widen(type, product.data[which], converted.size(), converted.data());
  if (type == CUDA_R_32F) round_to_tf32(converted);
  return converted.data();
}

void multiply(const Product& product) {
  for (const Operand which : {kA, kB, kC, kD}) {
    if (!expose(product.data[which], product.bytes(which))) return;
  }
  const Problem& problem = product.problem;
  const auto& [a, b, c, d] = problem.layouts;
  const uint64_t depth = problem.shape(kA).second;
  std::vector<float> converted_a, converted_b, sums(d.rows * d.columns);
  const float* all_a = factor_of(product, kA, converted_a);
  const float* all_b = factor_of(product, kB, converted_b);
  for (int32_t batch = 0; batch < d.batches; ++batch) {
    const auto factor = [&](Operand which, const float* all) {
      const Layout& layout = problem.layouts[which];
      return Factor{all + batch * layout.batch_offset, static_cast<size_t>(layout.stride),
                    problem.transposes(which)};
    };
    const auto bytes_before = [&](const Layout& layout, uint64_t column) {
      return (batch * layout.batch_offset + column * layout.stride) * width_of(layout.type);
    };
    if (product.beta == 0) {
      std::ranges::fill(sums, 0.0F);
    } else {
      for (uint64_t column = 0; column < d.columns; ++column) {
        widen(c.type, static_cast<const char*>(product.data[kC]) + bytes_before(c, column), d.rows,
              &sums[column * d.rows]);
      }
      for (float& sum : sums) sum *= product.beta;
    }
    // In row-major order every matrix is transposed, so the factors change places.
    if (depth > 0) {
      add_product(d.columns, d.rows, depth, product.alpha, factor(kB, all_b), factor(kA, all_a),
                  sums.data(), d.rows);
    }
    for (uint64_t column = 0; column < d.columns; ++column) {
      narrow(d.type, &sums[column * d.rows], d.rows,
             static_cast<char*>(product.out) + bytes_before(d, column));
    }
  }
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
  const Product product{problem,
                        *static_cast<const float*>(alpha),
                        *static_cast<const float*>(beta),
                        {a, b, c, d},
                        d};
  if (const cublasStatus_t status = check_operands(product, algorithm)) return status;
  return submit_kernel(stream_of(stream), [product] { multiply(product); }) == cudaSuccess
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_EXECUTION_FAILED;
}
