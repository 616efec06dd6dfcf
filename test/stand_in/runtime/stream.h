// A stream is a queue whose tasks run only when something needs them to have run.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace stand_in {

struct Capture;
struct Stream;
using StreamPtr = std::shared_ptr<Stream>;

// The point at which a stream has run `position` tasks. Without a stream, it is always reached.
struct Mark {
  StreamPtr stream;
  uint64_t position = 0;

  bool reached() const;
};

// Work, or else a wait for `after`.
struct Task {
  // False while it waits for other ranks. A graph runs a fresh copy each time.
  std::function<bool()> attempt;
  void* owner = nullptr;  // The communicator, for NCCL's work.
  Mark after;
  uint64_t serial = 0;
};

struct Stream {
  int device = 0;
  bool legacy = false;
  bool blocking = false;  // Takes turns with the legacy stream.
  std::deque<Task> tasks;
  uint64_t done = 0;
  std::shared_ptr<Capture> capture;
  size_t lane = 0;  // In the capture.
};

StreamPtr new_stream(int device);
StreamPtr stream_of(cudaStream_t handle);
Mark end_of(const StreamPtr& stream);
// The ends of a device's streams that have work, destroyed ones included.
std::vector<Mark> unfinished(int device);

// Appends to the queue, and nothing else.
void push(Stream& stream, Task task);
// Appends to the stream's capture, or to its queue after what the legacy stream's rules demand.
cudaError_t enqueue(const StreamPtr& stream, Task task);
// Blocks while the queue is over the driver's limit.
void throttle(const StreamPtr& stream);
cudaError_t submit(const StreamPtr& stream, std::function<void()> work);
// For kernels, the libraries' too. They need their stream's device to be the current one.
cudaError_t submit_kernel(const StreamPtr& stream, std::function<void()> work);

// Runs what the mark needs and no more. False if that has to wait for other ranks.
bool advance(const Mark& mark);
bool advance(const std::vector<Mark>& marks);
// Blocks until the marks are reached.
void finish(std::vector<Mark> marks);

// The point just after the oldest queued task of this owner.
std::optional<Mark> first_task_of(const void* owner);
// After advance() has failed: the owner of the task that holds the mark up.
void* obstacle(const Mark& mark);

}  // namespace stand_in
