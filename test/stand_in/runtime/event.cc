#include "runtime/event.h"

#include "runtime/handles.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

auto& events = *new Handles<cudaEvent_t, Event>("event");

}  // namespace

std::shared_ptr<Event> event_of(cudaEvent_t handle) {
  return events.at(handle);
}

cudaError_t forbid_inquiry(const Event& event) {
  if (const auto capture = event.capture.lock()) return spoil(*capture, cudaErrorCapturedEvent);
  return event.place ? cudaErrorInvalidValue : forbid_during_capture();
}

}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  return runtime_call([&] {
    *handle = events.add(std::make_shared<Event>(
        Event{.device = current_device(), .timed = (flags & cudaEventDisableTiming) == 0}));
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return runtime_call([&] {
    if (handle == nullptr) return cudaErrorInvalidResourceHandle;
    events.take(handle);
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  return runtime_call([&] {
    const auto event = event_of(handle);
    const StreamPtr stream = stream_of(stream_handle);
    if (event->device != stream->device) return refuse(*stream, cudaErrorInvalidResourceHandle);
    event->capture = stream->capture;
    event->mark = stream->capture ? Mark{} : end_of(stream);
    event->place = stream->capture ? std::optional(end_of_lane(*stream)) : std::nullopt;
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return runtime_call([&] {
    const auto event = event_of(handle);
    if (const cudaError_t status = forbid_inquiry(*event)) return status;
    finish({event->mark});
    return cudaSuccess;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned flags) {
  return runtime_call([&] {
    if (flags != cudaEventWaitDefault) die("cudaStreamWaitEvent takes no flags here");
    const auto event = event_of(handle);
    const StreamPtr stream = stream_of(stream_handle);
    if (const std::optional<Place> place = event->place) {
      const auto capture = event->capture.lock();
      return capture ? capture_wait(stream, capture, *place)
                     : refuse(*stream, cudaErrorInvalidValue);
    }
    if (event->mark.stream == nullptr) return cudaSuccess;
    if (stream->capture) return refuse(*stream, cudaErrorStreamCaptureIsolation);
    return enqueue(stream, {.after = event->mark});
  });
}
