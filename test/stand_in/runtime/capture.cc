#include "runtime/capture.h"

#include <algorithm>

#include "runtime/counts.h"
#include "runtime/handles.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

auto& captures = *new std::vector<std::shared_ptr<Capture>>;
auto& graphs = *new Handles<cudaGraph_t, Graph>("graph");
auto& executables = *new Handles<cudaGraphExec_t, Graph>("executable graph");

void join(const StreamPtr& stream, const std::shared_ptr<Capture>& capture) {
  stream->capture = capture;
  stream->lane = capture->streams.size();
  capture->streams.push_back(stream);
  capture->graph->lanes.emplace_back();
}

// Extends `covered`, a count of nodes for each lane, to all that comes before `place`.
void cover(const Graph& graph, Place place, std::vector<size_t>& covered) {
  while (covered[place.lane] < place.position) {
    const Node& node = graph.lanes[place.lane][covered[place.lane]++];
    if (!node.task.attempt) cover(graph, node.after, covered);
  }
}

// Drops the waits that nothing follows. False if the first lane's end does not follow all work.
bool trim(Graph& graph) {
  std::vector<size_t> covered(graph.lanes.size());
  cover(graph, {0, graph.lanes[0].size()}, covered);
  for (size_t lane = 0; lane < graph.lanes.size(); ++lane) {
    for (auto& nodes = graph.lanes[lane]; nodes.size() > covered[lane]; nodes.pop_back()) {
      if (nodes.back().task.attempt) return false;
    }
  }
  return true;
}

cudaError_t replay(const Graph& graph, const StreamPtr& stream) {
  // An empty wait, for the legacy stream's rules to apply once.
  if (const cudaError_t status = enqueue(stream, {})) return status;
  std::vector<Mark> starts{end_of(stream)};
  while (starts.size() < graph.lanes.size()) starts.push_back({new_stream(stream->device), 0});
  for (size_t lane = 0; lane < graph.lanes.size(); ++lane) {
    for (const Node& node : graph.lanes[lane]) {
      const Mark& start = starts[node.after.lane];
      const Task wait{.after = {start.stream, start.position + node.after.position}};
      push(*starts[lane].stream, node.task.attempt ? node.task : wait);
    }
  }
  return cudaSuccess;
}

}  // namespace

cudaError_t capture_task(Stream& stream, Task task) {
  if (stream.capture->spoiled) return cudaErrorStreamCaptureInvalidated;
  stream.capture->graph->lanes[stream.lane].push_back({.task = std::move(task)});
  return cudaSuccess;
}

Place end_of_lane(const Stream& stream) {
  return {stream.lane, stream.capture->graph->lanes[stream.lane].size()};
}

cudaError_t capture_wait(const StreamPtr& stream, const std::shared_ptr<Capture>& capture,
                         Place place) {
  if (capture->spoiled) return cudaErrorStreamCaptureInvalidated;
  if (stream->legacy) return spoil(*capture, cudaErrorStreamCaptureImplicit);
  if (!stream->capture) join(stream, capture);
  if (stream->capture != capture) {
    return refuse(*stream, spoil(*capture, cudaErrorStreamCaptureMerge));
  }
  capture->graph->lanes[stream->lane].push_back({.after = place});
  return cudaSuccess;
}

void abandon(const std::shared_ptr<Capture>& capture) {
  for (const StreamPtr& stream : capture->streams) stream->capture = nullptr;
  std::erase(captures, capture);
}

cudaError_t spoil(Capture& capture, cudaError_t status) {
  capture.spoiled = true;
  return status;
}

cudaError_t refuse(Stream& stream, cudaError_t status) {
  return stream.capture ? spoil(*stream.capture, status) : status;
}

cudaError_t forbid_during_capture() {
  cudaError_t status = cudaSuccess;
  for (const auto& capture : captures) {
    if (capture->mode == cudaStreamCaptureModeGlobal ||
        (capture->mode == cudaStreamCaptureModeThreadLocal &&
         capture->thread == std::this_thread::get_id())) {
      status = spoil(*capture, cudaErrorStreamCaptureUnsupported);
    }
  }
  return status;
}

}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return runtime_call([&] {
    const StreamPtr stream = stream_of(handle);
    if (stream->legacy) return cudaErrorStreamCaptureUnsupported;
    if (stream->capture) return cudaErrorIllegalState;
    captures.push_back(std::make_shared<Capture>(
        Capture{mode, std::this_thread::get_id(), {}, std::make_shared<Graph>()}));
    join(stream, captures.back());
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return runtime_call([&] {
    *graph = nullptr;
    const StreamPtr stream = stream_of(handle);
    const std::shared_ptr<Capture> capture = stream->capture;
    if (!capture) return cudaErrorIllegalState;
    if (stream->lane != 0) return spoil(*capture, cudaErrorStreamCaptureUnmatched);
    abandon(capture);
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        capture->thread != std::this_thread::get_id()) {
      return cudaErrorStreamCaptureWrongThread;
    }
    if (capture->spoiled) return cudaErrorStreamCaptureInvalidated;
    if (!trim(*capture->graph)) return cudaErrorStreamCaptureUnjoined;
    *graph = graphs.add(capture->graph);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return runtime_call([&] {
    if (graph == nullptr) return cudaErrorInvalidValue;
    *executable = executables.add(graphs.at(graph));
    return cudaSuccess;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return runtime_call([&] {
    if (executable == nullptr) return cudaErrorInvalidValue;
    const StreamPtr stream = stream_of(handle);
    if (stream->capture) return refuse(*stream, cudaErrorStreamCaptureUnsupported);
    throttle(stream);
    add_one(&Counts::graph_launches);
    return replay(*executables.at(executable), stream);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call([&] {
    if (graph == nullptr) return cudaErrorInvalidValue;
    graphs.take(graph);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return runtime_call([&] {
    if (executable == nullptr) return cudaErrorInvalidValue;
    executables.take(executable);
    return cudaSuccess;
  });
}
