#include "libraries/descriptors.h"

#include <cstring>
#include <variant>

#include "runtime/capture.h"
#include "runtime/handles.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

auto& libraries = *new Handles<cublasLtHandle_t, std::monostate>("cuBLASLt handle");
auto& layouts = *new Handles<cublasLtMatrixLayout_t, Layout>("matrix layout");
auto& operations = *new Handles<cublasLtMatmulDesc_t, Operation>("matmul descriptor");
auto& preferences = *new Handles<cublasLtMatmulPreference_t, Preference>("matmul preference");

template <class Handle, class Object>
cublasStatus_t create(Handles<Handle, Object>& handles, Handle* handle, const Object& object) {
  const Turn turn;
  *handle = handles.add(std::make_shared<Object>(object));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Handle, class Object>
cublasStatus_t destroy(Handles<Handle, Object>& handles, Handle handle) {
  const Turn turn;
  if (handle != nullptr) handles.take(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Field>
cublasStatus_t set_attribute(Field& field, const void* value, size_t bytes) {
  if (value == nullptr || bytes != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

void check_handle(cublasLtHandle_t handle) {
  libraries.at(handle);
}

Layout& layout_of(cublasLtMatrixLayout_t handle) {
  return *layouts.at(handle);
}

Operation& operation_of(cublasLtMatmulDesc_t handle) {
  return *operations.at(handle);
}

Preference& preference_of(cublasLtMatmulPreference_t handle) {
  return *preferences.at(handle);
}

}  // namespace stand_in

using namespace stand_in;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  if (runtime_call(forbid_during_capture) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  return create(libraries, handle, {});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return destroy(libraries, handle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  return create(layouts, handle, {type, rows, columns, stride});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroy(layouts, handle);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  const Turn turn;
  Layout& layout = layout_of(handle);
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return set_attribute(layout.batches, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return set_attribute(layout.batch_offset, value, bytes);
    // Only the probes set the rest.
    case CUBLASLT_MATRIX_LAYOUT_TYPE:
      return set_attribute(layout.type, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_ROWS:
      return set_attribute(layout.rows, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_LD:
      return set_attribute(layout.stride, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_ORDER:
      return set_attribute(layout.order, value, bytes);
    default:
      die(fmt::format("layout attribute {} is not implemented", static_cast<int>(attribute)));
  }
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return create(operations, handle, {compute, scale});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return destroy(operations, handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  const Turn turn;
  Operation& operation = operation_of(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return set_attribute(operation.on_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return set_attribute(operation.on_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_SCALE_TYPE:
      return set_attribute(operation.scale, value, bytes);
    default:
      die(fmt::format("matmul attribute {} is not implemented", static_cast<int>(attribute)));
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return create(preferences, handle, {});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy(preferences, handle);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  const Turn turn;
  Preference& preference = preference_of(handle);
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return set_attribute(preference.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return set_attribute(
          preference.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value,
          bytes);
    default:
      die(fmt::format("matmul preference {} is not implemented", static_cast<int>(attribute)));
  }
}

const char* cublasLtGetStatusName(cublasStatus_t status) {
#define NAME(name) \
  if (status == (name)) return #name
  NAME(CUBLAS_STATUS_SUCCESS);
  NAME(CUBLAS_STATUS_NOT_INITIALIZED);
  NAME(CUBLAS_STATUS_INVALID_VALUE);
  NAME(CUBLAS_STATUS_EXECUTION_FAILED);
  NAME(CUBLAS_STATUS_NOT_SUPPORTED);
#undef NAME
  return "<unknown>";
}
