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

// A matrix as cuBLASLt gets it.
struct Factor {
  const void* data;
  size_t rows;
  size_t columns;
};

struct Multiplication {
  Factor a, b, out;
  bool transpose_a, transpose_b, accumulate;
  Precision precision = Precision::kFloat;
  size_t count = 1;
  uint32_t alignment = kAlignmentBytes;
};

// cuBLASLt is column-major, so it sees every matrix transposed.
std::shared_ptr<cublasLtMatrixLayoutOpaque_t> describe(Factor matrix, Precision precision,
                                                       size_t count) {
  constexpr std::array kTypes{CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F};
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&layout, kTypes.at(static_cast<size_t>(precision)),
                                          matrix.columns, matrix.rows,
                                          static_cast<int64_t>(matrix.columns)));
  auto owned = own(layout, cublasLtMatrixLayoutDestroy);
  if (count == 1) return owned;
  const auto batches = static_cast<int32_t>(count);
  const auto offset = static_cast<int64_t>(matrix.rows * matrix.columns);
  check_cublas(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                &batches, sizeof batches));
  check_cublas(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                &offset, sizeof offset));
  return owned;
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
  void multiply(const Multiplication& p, const CudaDevice& device) {
    const Shape shape{p.a.rows,      p.a.columns, p.transpose_a, p.b.rows,   p.b.columns,
                      p.transpose_b, p.precision, p.count,       p.alignment};
    if (!plans_.contains(shape)) plans_[shape] = make_plan(p);
    const Plan& plan = plans_[shape];
    const float alpha = 1;
    const float beta = p.accumulate ? 1 : 0;
    auto* workspace = device.scratch<std::byte>(CudaDevice::Scratch::kWorkspace, kWorkspaceBytes);
    check_cublas(cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, p.b.data, plan.b.get(),
                                p.a.data, plan.a.get(), &beta, p.out.data, plan.out.get(),
                                const_cast<void*>(p.out.data), plan.out.get(), &plan.algorithm,
                                workspace, kWorkspaceBytes, device.stream()));
  }

 private:
  using Shape = std::tuple<size_t, size_t, bool, size_t, size_t, bool, Precision, size_t, uint32_t>;
  struct Plan {
    std::shared_ptr<cublasLtMatrixLayoutOpaque_t> a, b, out;
    std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
    cublasLtMatmulAlgo_t algorithm{};
  };

  // It takes the heuristic's first choice. Timing several could choose other bits in each run.
  Plan make_plan(const Multiplication& p) const {
    Plan plan{describe(p.a, p.precision, p.count), describe(p.b, p.precision, p.count),
              describe(p.out, Precision::kFloat, p.count)};
    const bool is_tf32 = tf32_ && p.precision == Precision::kFloat;
    cublasLtMatmulDesc_t operation = nullptr;
    check_cublas(cublasLtMatmulDescCreate(
        &operation, is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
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
      check_cublas(
          cublasLtMatmulPreferenceSetAttribute(wish, side, &p.alignment, sizeof p.alignment));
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
  const auto& [a, transpose_a, b, transpose_b, out, accumulate, sparse_a, precision] = product;
  if (out.rows == 0 || out.columns == 0) return;
  const size_t inner = transpose_a ? a.rows : a.columns;
  const size_t m = transpose_a ? padded(out.rows) : out.rows;
  const size_t n = padded(out.columns);
  const size_t k = !transpose_a || transpose_b ? padded(inner) : inner;

  const auto pad = [&](ConstMatrix given, size_t rows, size_t columns, Scratch room,
                       bool is_read) -> Matrix {
    if (given.rows == rows && given.stride == columns &&
        reinterpret_cast<uintptr_t>(given.data) % kAlignmentBytes == 0) {
      return {const_cast<float*>(given.data), rows, columns};
    }
    const Matrix wide{scratch<float>(room, rows * columns), rows, columns};
    if (is_read) copy(given, wide);
    return wide;
  };
  const auto factor = [&](ConstMatrix given, size_t rows, size_t columns, Scratch room) -> Factor {
    if (product.precision == Precision::kFloat)
      return {pad(given, rows, columns, room, true).data, rows, columns};
    auto* halves = scratch<uint16_t>(room, rows * columns);
    narrow(product.precision, given, {halves, rows, columns});
    return {halves, rows, columns};
  };
  const Matrix wide = pad(out, m, n, Scratch::kThird, accumulate);
  if (!blas_) blas_ = std::make_shared<Blas>(tf32_);
  blas_->multiply({factor(a, transpose_a ? k : m, transpose_a ? m : k, Scratch::kFirst),
                   factor(b, transpose_b ? n : k, transpose_b ? k : n, Scratch::kSecond),
                   {wide.data, m, n},
                   transpose_a,
                   transpose_b,
                   accumulate,
                   precision},
                  *this);
  if (wide.data != out.data) copy(wide, out);
}

// Some of cuBLASLt's kernels take the count as a dimension of their grid.
void CudaDevice::products(const Product& first, size_t count) const {
  constexpr size_t kMostAtOnce = 32768;
  if (!blas_) blas_ = std::make_shared<Blas>(tf32_);
  for (size_t done = 0; done < count; done += kMostAtOnce) {
    const auto from = [&](ConstMatrix m) {
      return Factor{m.row(done * m.rows), m.rows, m.columns};
    };
    blas_->multiply(
        {from(first.a), from(first.b), from(first.out), first.transpose_a, first.transpose_b,
         first.accumulate, Precision::kFloat, std::min(kMostAtOnce, count - done), sizeof(float)},
        *this);
  }
}

}  // namespace flotilla::backend::cuda
