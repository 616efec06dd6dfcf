#include "runtime/stream.h"

#include <algorithm>
#include <map>

#include "runtime/capture.h"
#include "runtime/counts.h"
#include "runtime/handles.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

constexpr uint64_t kMaxQueuedTasks = 1024;

auto& streams = *new std::vector<StreamPtr>;
auto& legacy_streams = *new std::map<int, StreamPtr>;
auto& handles = *new Handles<cudaStream_t, Stream>("stream");

bool take_turns(const Stream& one, const Stream& other) {
  return one.device == other.device &&
         ((one.legacy && other.blocking) || (one.blocking && other.legacy));
}

// Running a producer late shows a reader that does not wait for it. Running it early, as here,
// shows that it overwrites what the reader still needs.
void hurry_producers(const Mark& mark) {
  if (mark.reached()) return;
  std::vector<Mark> producers;
  for (uint64_t i = 0; i < mark.position - mark.stream->done; ++i) {
    const Mark& after = mark.stream->tasks[i].after;
    if (!after.reached()) producers.push_back(after);
  }
  advance(producers);
}

}  // namespace

bool Mark::reached() const {
  return stream == nullptr || stream->done >= position;
}

StreamPtr new_stream(int device) {
  std::erase_if(streams,
                [](const auto& old) { return old.use_count() == 1 && old->tasks.empty(); });
  streams.push_back(std::make_shared<Stream>());
  streams.back()->device = device;
  return streams.back();
}

StreamPtr stream_of(cudaStream_t handle) {
  if (handle != nullptr && handle != cudaStreamLegacy) return handles.at(handle);
  StreamPtr& stream = legacy_streams[current_device()];
  if (stream == nullptr) {
    stream = new_stream(current_device());
    stream->legacy = true;
  }
  return stream;
}

Mark end_of(const StreamPtr& stream) {
  return {stream, stream->done + stream->tasks.size()};
}

std::vector<Mark> unfinished(int device) {
  std::vector<Mark> marks;
  for (const StreamPtr& stream : streams) {
    if (stream->device == device && !stream->tasks.empty()) marks.push_back(end_of(stream));
  }
  return marks;
}

void push(Stream& stream, Task task) {
  static uint64_t serial = 0;
  task.serial = ++serial;
  stream.tasks.push_back(std::move(task));
}

cudaError_t enqueue(const StreamPtr& stream, Task task) {
  if (stream->capture) return capture_task(*stream, std::move(task));
  for (const StreamPtr& other : streams) {
    if (!take_turns(*stream, *other)) continue;
    if (other->capture) return spoil(*other->capture, cudaErrorStreamCaptureImplicit);
    if (!other->tasks.empty()) push(*stream, {.after = end_of(other)});
  }
  push(*stream, std::move(task));
  return cudaSuccess;
}

void throttle(const StreamPtr& stream) {
  if (stream->tasks.size() <= kMaxQueuedTasks) return;
  finish({{stream, end_of(stream).position - kMaxQueuedTasks}});
}

cudaError_t submit(const StreamPtr& stream, std::function<void()> work) {
  const auto shared = std::make_shared<std::function<void()>>(std::move(work));
  const auto attempt = [shared] {
    (*shared)();
    return true;
  };
  const cudaError_t status = enqueue(stream, {.attempt = attempt});
  throttle(stream);
  return status;
}

cudaError_t submit_kernel(const StreamPtr& stream, std::function<void()> work) {
  if (stream->device != current_device()) {
    complain(fmt::format("a launch on a stream of device {} while device {} is current",
                         stream->device, current_device()));
    return refuse(*stream, cudaErrorInvalidResourceHandle);
  }
  if (!stream->capture) add_one(&Counts::kernel_launches);
  return submit(stream, std::move(work));
}

bool advance(const Mark& mark) {
  while (!mark.reached()) {
    const Task& task = mark.stream->tasks.front();
    if (!faulted() && !(task.attempt ? task.attempt() : advance(task.after))) return false;
    mark.stream->tasks.pop_front();
    ++mark.stream->done;
  }
  return true;
}

bool advance(const std::vector<Mark>& marks) {
  bool all = true;
  for (const Mark& mark : marks) all &= advance(mark);
  return all;
}

void finish(std::vector<Mark> marks) {
  if (draw() % 2 == 0) std::ranges::reverse(marks);
  if (draw() % 2 == 0) std::ranges::for_each(marks, hurry_producers);
  while (!advance(marks)) await_news();
}

std::optional<Mark> first_task_of(const void* owner) {
  std::optional<Mark> first;
  uint64_t oldest = UINT64_MAX;
  for (const StreamPtr& stream : streams) {
    const auto task = std::ranges::find(stream->tasks, owner, &Task::owner);
    if (task == stream->tasks.end() || task->serial > oldest) continue;
    oldest = task->serial;
    first = Mark{stream, stream->done + (task - stream->tasks.begin()) + 1};
  }
  return first;
}

void* obstacle(const Mark& mark) {
  const Task& task = mark.stream->tasks.front();
  return task.attempt ? task.owner : obstacle(task.after);
}

}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return runtime_call([&] {
    if (handle == nullptr || flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
    const StreamPtr stream = new_stream(current_device());
    stream->blocking = flags != cudaStreamNonBlocking;
    *handle = handles.add(stream);
    return cudaSuccess;
  });
}

// A priority promises no order, so it changes nothing here.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(handle, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return runtime_call([&] {
    if (handle == nullptr) return cudaErrorInvalidResourceHandle;
    if (const auto capture = handles.take(handle)->capture) abandon(capture);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return runtime_call([&] {
    const StreamPtr stream = stream_of(handle);
    if (stream->capture) return refuse(*stream, cudaErrorStreamCaptureUnsupported);
    if (const cudaError_t status = forbid_during_capture()) return status;
    finish({end_of(stream)});
    return cudaSuccess;
  });
}
