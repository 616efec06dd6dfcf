// The runtime's calls about devices and errors.
#include <cuda_runtime.h>

#include <cstdio>
#include <utility>

#include "runtime/memory.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

bool exists(int device) {
  return device >= 0 && std::cmp_less(device, machine().cards.size());
}

// A status's name and its meaning.
std::pair<const char*, const char*> describe(cudaError_t status) {
#define MEANS(name, meaning) \
  if (status == (name)) return std::pair<const char*, const char*>(#name, meaning)
  MEANS(cudaSuccess, "no error");
  MEANS(cudaErrorInvalidValue, "invalid argument");
  MEANS(cudaErrorMemoryAllocation, "out of memory");
  MEANS(cudaErrorInitializationError, "initialization error");
  MEANS(cudaErrorInsufficientDriver,
        "CUDA driver version is insufficient for CUDA runtime version");
  MEANS(cudaErrorNoDevice, "no CUDA-capable device is detected");
  MEANS(cudaErrorInvalidDevice, "invalid device ordinal");
  MEANS(cudaErrorInvalidResourceHandle, "invalid resource handle");
  MEANS(cudaErrorIllegalState, "the operation cannot be performed in the present state");
  MEANS(cudaErrorNotReady, "device not ready");
  MEANS(cudaErrorIllegalAddress, "an illegal memory access was encountered");
  MEANS(cudaErrorAssert, "device-side assert triggered");
  MEANS(cudaErrorMisalignedAddress, "misaligned address");
  MEANS(cudaErrorLaunchFailure, "unspecified launch failure");
  MEANS(cudaErrorNotSupported, "operation not supported");
  MEANS(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing");
  MEANS(cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture");
  MEANS(cudaErrorStreamCaptureMerge, "the operation would merge two captures");
  MEANS(cudaErrorStreamCaptureUnmatched, "the capture did not begin in this stream");
  MEANS(cudaErrorStreamCaptureUnjoined, "the capture has unjoined work");
  MEANS(cudaErrorStreamCaptureIsolation, "a captured stream cannot wait for uncaptured work");
  MEANS(cudaErrorStreamCaptureImplicit, "the legacy stream would depend on a capture");
  MEANS(cudaErrorStreamCaptureWrongThread, "the capture began in another thread");
  MEANS(cudaErrorCapturedEvent, "the event was last recorded in a capture");
#undef MEANS
  return {"unrecognized error code", "unrecognized error code"};
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call([&] {
    *count = static_cast<int>(machine().cards.size());
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call([&] {
    if (!exists(device)) return cudaErrorInvalidDevice;
    current_device() = device;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return runtime_call([&] {
    if (!exists(device)) return cudaErrorInvalidDevice;
    *properties = {};
    std::snprintf(properties->name, sizeof properties->name, "CUDA stand-in");
    properties->multiProcessorCount = 2;
    properties->totalGlobalMem = machine().memory_bytes;
    properties->major = 9;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  return runtime_call([&] {
    if (!exists(device)) return cudaErrorInvalidDevice;
    const int needed = std::snprintf(text, length, "0000:%02X:00.0", machine().cards[device] + 1);
    return needed < length ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call([&] {
    *total = machine().memory_bytes;
    *free = *total - bytes_in_use(current_device());
    return cudaSuccess;
  });
}

cudaError_t cudaGetLastError() {
  return std::exchange(last_error(), cudaSuccess);
}

const char* cudaGetErrorName(cudaError_t status) {
  return describe(status).first;
}

const char* cudaGetErrorString(cudaError_t status) {
  return describe(status).second;
}
