// The one file that knows cuBLASLt.
#include <cublasLt.h>

#include <tuple>

#include "backend/cuda/device.h"
#include "base/error.h"

namespace flotilla::backend::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;
constexpr uint32_t kAlignmentBytes = 32;

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error("cuBLASLt failed: {}", cublasLtGetStatusName(status));
}

// cuBLASLt is column-major, so it sees every matrix transposed.
std::shared_ptr<cublasLtMatrixLayoutOpaque_t> describe(ConstMatrix matrix) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, matrix.columns, matrix.rows,
                                          static_cast<int64_t>(matrix.stride)));
  return own(layout, cublasLtMatrixLayoutDestroy);
}

}  // namespace

// Products of matrices with no gaps. An algorithm suits one shape, so each shape gets its own.
class Blas {
 public:
  explicit Blas(bool tf32) : tf32_(tf32) {
    cublasLtHandle_t handle = nullptr;
    check_cublas(cublasLtCreate(&handle));
    handle_ = own(handle, cublasLtDestroy);
  }

  // It computes transpose(out) = transpose(b) * transpose(a).
  void multiply(const Product& p, void* workspace, cudaStream_t stream) {
    const Shape shape{p.a.rows, p.a.columns, p.transpose_a, p.b.rows, p.b.columns, p.transpose_b};
    if (!plans_.contains(shape)) plans_[shape] = make_plan(p);
    const Plan& plan = plans_[shape];
    const float alpha = 1;
    const float beta = p.accumulate ? 1 : 0;
    check_cublas(cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, p.b.data, plan.b.get(),
                                p.a.data, plan.a.get(), &beta, p.out.data, plan.out.get(),
                                p.out.data, plan.out.get(), &plan.algorithm, workspace,
                                kWorkspaceBytes, stream));
  }

 private:
  using Shape = std::tuple<size_t, size_t, bool, size_t, size_t, bool>;
  struct Plan {
    std::shared_ptr<cublasLtMatrixLayoutOpaque_t> a, b, out;
    std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
    cublasLtMatmulAlgo_t algorithm{};
  };

  // It takes the heuristic's first choice. Timing several could choose other bits in each run.
  Plan make_plan(const Product& p) const {
    Plan plan{describe(p.a), describe(p.b), describe(p.out)};
    cublasLtMatmulDesc_t operation = nullptr;
    check_cublas(cublasLtMatmulDescCreate(
        &operation, tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    plan.operation = own(operation, cublasLtMatmulDescDestroy);
    for (const auto& [side, transposed] : {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, p.transpose_b},
                                           std::pair{CUBLASLT_MATMUL_DESC_TRANSB, p.transpose_a}}) {
      const cublasOperation_t op = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
      check_cublas(cublasLtMatmulDescSetAttribute(operation, side, &op, sizeof op));
    }

    cublasLtMatmulPreference_t wish = nullptr;
    check_cublas(cublasLtMatmulPreferenceCreate(&wish));
    const auto owned = own(wish, cublasLtMatmulPreferenceDestroy);
    check_cublas(cublasLtMatmulPreferenceSetAttribute(
        wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspaceBytes, sizeof kWorkspaceBytes));
    for (const auto side :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      check_cublas(cublasLtMatmulPreferenceSetAttribute(wish, side, &kAlignmentBytes,
                                                        sizeof kAlignmentBytes));
    }
    cublasLtMatmulHeuristicResult_t choice{};
    int found = 0;
    check_cublas(cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation, plan.b.get(),
                                                plan.a.get(), plan.out.get(), plan.out.get(), wish,
                                                1, &choice, &found));
    if (found == 0) {
      throw Error("cuBLASLt has no algorithm for a product of {} by {}", p.out.rows, p.out.columns);
    }
    plan.algorithm = choice.algo;
    return plan;
  }

  const bool tf32_;
  std::shared_ptr<cublasLtContext> handle_;
  std::map<Shape, Plan> plans_;
};

// Tensor cores need every size that is some matrix's width to be padded. Activations come so.
// Weights of an awkward shape, and their gradients, pass through a padded copy.
void CudaDevice::product(const Product& product) const {
  const auto& [a, transpose_a, b, transpose_b, out, accumulate, sparse_a] = product;
  if (out.rows == 0 || out.columns == 0) return;
  const size_t inner = transpose_a ? a.rows : a.columns;
  const size_t m = transpose_a ? padded(out.rows) : out.rows;
  const size_t n = padded(out.columns);
  const size_t k = !transpose_a || transpose_b ? padded(inner) : inner;

  const auto widen = [&](ConstMatrix given, size_t rows, size_t columns, Scratch room,
                         bool is_read) -> Matrix {
    if (given.rows == rows && given.stride == columns &&
        reinterpret_cast<uintptr_t>(given.data) % kAlignmentBytes == 0) {
      return {const_cast<float*>(given.data), rows, columns};
    }
    const Matrix wide{scratch<float>(room, rows * columns), rows, columns};
    if (is_read) copy(given, wide);
    return wide;
  };
  const Product wide{widen(a, transpose_a ? k : m, transpose_a ? m : k, Scratch::kFirst, true),
                     transpose_a,
                     widen(b, transpose_b ? n : k, transpose_b ? k : n, Scratch::kSecond, true),
                     transpose_b,
                     widen(out, m, n, Scratch::kThird, accumulate),
                     accumulate};
  auto* workspace = scratch<std::byte>(Scratch::kWorkspace, kWorkspaceBytes);
  if (!blas_) blas_ = std::make_shared<Blas>(tf32_);
  blas_->multiply(wide, workspace, stream());
  if (wide.out.data != out.data) copy(wide.out, out);
}

}  // namespace flotilla::backend::cuda
