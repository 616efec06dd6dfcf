// What cuBLASLt's handles stand for.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>

namespace stand_in {

// Only column-major ones can be multiplied.
struct Layout {
  cudaDataType type;
  uint64_t rows, columns;
  int64_t stride;
  int32_t batches = 1;
  int64_t batch_offset = 0;  // In elements.
  cublasLtOrder_t order = CUBLASLT_ORDER_COL;

  bool operator==(const Layout&) const = default;
};

struct Operation {
  cublasComputeType_t compute;
  cudaDataType scale;
  cublasOperation_t on_a = CUBLAS_OP_N, on_b = CUBLAS_OP_N;

  bool operator==(const Operation&) const = default;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};  // Of A, B, C and D.
};

void check_handle(cublasLtHandle_t handle);
Layout& layout_of(cublasLtMatrixLayout_t handle);
Operation& operation_of(cublasLtMatmulDesc_t handle);
Preference& preference_of(cublasLtMatmulPreference_t handle);

}  // namespace stand_in
