// Times each op as a stage of its own, on numbers that are like those of training.
#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "graph/cuts.h"
#include "graph/executor.h"

namespace flotilla::graph {
namespace {

class Stopwatch final : public Watcher {
 public:
  explicit Stopwatch(size_t node) : node_(node) {}

  void after(const Step& step, const Frame& frame) override {
    frame.device.finish();
    const double before = std::exchange(read_at_, monotonic_seconds());
    if (step.node == node_) seconds += read_at_ - before;
  }

  double seconds = 0;

 private:
  const size_t node_;
  double read_at_ = monotonic_seconds();
};

// Products skip the zeros that a ReLU leaves, so half of an input's values have to be that.
backend::Array<float> drawn(const backend::Device& device, size_t count, float least) {
  constexpr size_t kPeriod = 65521;
  std::vector<float> values(std::min(count, kPeriod));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::max(least, static_cast<float>(unit_interval(draw(count, i)) - 0.5));
  backend::Array<float> array(device, count, "the measuring of a layer");
  for (size_t first = 0; first < count; first += kPeriod)
    device.transfer(array.data() + first, values.data(),
                    std::min(kPeriod, count - first) * sizeof(float));
  return array;
}

double time_node(const Graph& graph, const Passes& passes, const backend::Device& device,
                 size_t node, size_t rows) {
  constexpr int kTurns = 3;
  Staging staging(graph.nodes().size(), 2);
  std::fill_n(staging.begin(), node, 0);
  staging[node] = 1;
  const Graph alone = graph.stage(staging, 1);
  const Schedule schedule(alone, {.precision = passes.precision}, device);
  const auto dense_input = drawn(device, rows * graph.signature().dense_width, -1);
  const auto in = drawn(device, rows * alone.imports().width, 0);
  const auto d_in = drawn(device, rows * alone.imports().width, 0);
  const auto out = drawn(device, rows * alone.exports().width, 0);
  const auto d_out = drawn(device, rows * alone.exports().width, -1);
  const auto weights = drawn(device, alone.layout().dense_size, -1);
  const auto d_weights = drawn(device, alone.layout().dense_size, 0);
  const backend::Array<uint32_t> keys(device, rows, "the measuring of a layer");
  Executor executor(schedule, device);
  double least = HUGE_VAL;
  for (int turn = 0; turn < kTurns; ++turn) {
    Stopwatch stopwatch(node);
    executor.set_watcher(&stopwatch);
    executor.run({.examples = rows,
                  .dense_input = dense_input.data(),
                  .weights = weights.data(),
                  .d_weights = d_weights.data(),
                  .keys = keys.data(),
                  .border = {in.data(), d_in.data(), out.data(), d_out.data()}});
    executor.set_watcher(nullptr);
    least = std::min(least, stopwatch.seconds);
  }
  return least;
}

}  // namespace

std::vector<double> measure_costs(const Graph& graph, const Passes& passes,
                                  const backend::Device& device, size_t rows, Pulse& pulse) {
  std::vector<double> seconds(graph.nodes().size());
  for (size_t node = 1; node < seconds.size(); ++node) {
    if (!graph.nodes()[node].op->traits().looks_up())
      seconds[node] = time_node(graph, passes, device, node, rows);
    pulse.beat();
  }
  return seconds;
}

}  // namespace flotilla::graph
