// Stream capture. Each stream that takes part fills a lane, and a replay runs each lane on a stream
// of its own, so that a wait that is missing in a graph is missing in its replays too.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <thread>
#include <vector>

#include "runtime/stream.h"

namespace stand_in {

// The point after `position` nodes of a lane.
struct Place {
  size_t lane = 0;
  size_t position = 0;
};

// Work, or else a wait for `after`.
struct Node {
  Task task;
  Place after;
};

// It lives as long as a graph or an executable graph that was made from it.
struct Graph {
  std::vector<std::vector<Node>> lanes;  // The first is that of the stream that began the capture.
};

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  std::vector<StreamPtr> streams;  // By lane.
  std::shared_ptr<Graph> graph;
  bool spoiled = false;
};

cudaError_t capture_task(Stream& stream, Task task);
Place end_of_lane(const Stream& stream);
// Makes the stream wait for a place in a capture, which it joins if it has not yet.
cudaError_t capture_wait(const StreamPtr& stream, const std::shared_ptr<Capture>& capture,
                         Place place);
// Returns its streams to normal.
void abandon(const std::shared_ptr<Capture>& capture);

// These return `status`, and make the capture, or the stream's if it has one, fail at its end.
cudaError_t spoil(Capture& capture, cudaError_t status);
cudaError_t refuse(Stream& stream, cudaError_t status);
// For calls that allocate or wait: spoils each capture whose mode forbids them in this thread.
cudaError_t forbid_during_capture();

}  // namespace stand_in
