// cuBLAS calls that the probes make and the product does not.
#include <cublasLt.h>
#include <cublas_v2.h>

#include "libraries/descriptors.h"
#include "runtime/capture.h"
#include "runtime/process.h"

using namespace stand_in;

// The probes spoil a good layout with this. Row order and batches make a product unsupported.
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  const Turn turn;
  Layout& layout = layout_of(handle);
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_TYPE:
      return set_attribute(layout.type, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_ROWS:
      return set_attribute(layout.rows, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_LD:
      return set_attribute(layout.stride, value, bytes);
    default:
      layout.supported = false;
      return CUBLAS_STATUS_SUCCESS;
  }
}

const char* cublasGetStatusName(cublasStatus_t status) {
  return cublasLtGetStatusName(status);
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = nullptr;
  return runtime_call(forbid_during_capture) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                            : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) {
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                            const void*, const void*, cudaDataType, int, const void*, cudaDataType,
                            int, const void*, void*, cudaDataType, int, cublasComputeType_t,
                            cublasGemmAlgo_t) {
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                          int, int, const void*, const void*, cudaDataType, int,
                                          long long, const void*, cudaDataType, int, long long,
                                          const void*, void*, cudaDataType, int, long long, int,
                                          cublasComputeType_t, cublasGemmAlgo_t) {
  return CUBLAS_STATUS_NOT_SUPPORTED;
}
