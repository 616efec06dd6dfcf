// Small graphs that between them hold every op, and a batch for them.
#pragma once

#include <map>

#include "backend/gpu.h"
#include "config/yaml.h"
#include "graph/executor.h"
#include "testing.h"

namespace flotilla::testing {

// Each is some layers, the last of which is on trial. They may read "e", which has 3 fields of 5,
// "d", which is 15 wide, "q", which is 5 wide, and "i", an image of 5 x 4 x 4.
inline const std::vector<std::string> kOpCases{
    "{type: embedding, dim: 17, columns: [a, c]}",
    "{type: embedding, dim: 2, combine: sum}",
    "{type: embedding, dim: 5, columns: [b], shares: e}",
    "{type: dense, input: e, units: 7}",
    "{type: dense, input: e, units: 7, activation: relu}",
    "{type: dense, input: e, units: 7, activation: sigmoid, bias: false}",
    "{type: dense, input: d, units: 19, activation: tanh}",
    "{type: dense, input: e, units: 3, per_field: true, activation: gelu}",
    "{name: s, type: dense, input: e, units: 15}, {type: dense, units: 15, shares: s}",
    "{type: cross, input: [e, d]}",
    "{type: cross, input: d, rank: 2}",
    "{type: fm, input: e}",
    "{type: fm, input: e, per_dimension: true}",
    "{type: dot_interaction, input: e}",
    "{type: concat, input: [e, dense_input, d, e]}",
    "{type: conv, input: i, filters: 3, name: s}, {type: concat, input: [s, i, s]}",
    "{type: slice, input: i, first: 1, count: 2}",
    "{type: slice, input: e, first: 1, count: 2}",
    "{type: slice, input: d, first: 3, count: 9}",
    "{type: reshape, input: d, shape: [5, 3]}",
    "{type: add, input: [e, d, e]}",
    "{type: add, input: [e, d, e, d, e, d, e, d, e, d]}",
    "{type: subtract, input: [e, d]}",
    "{type: multiply, input: [e, d]}",
    "{type: multiply, input: [d, d]}",
    "{type: bias, input: d}",
    "{type: scale, input: d, factor: -2, shift: 1}",
    "{type: dropout, input: d, rate: 0.4}",
    "{type: relu, input: d}",
    "{type: sigmoid, input: d}",
    "{type: tanh, input: d}",
    "{type: scale, input: d, factor: 8}, {type: relu6}",
    "{type: leaky_relu, input: d}",
    "{type: elu, input: d}",
    "{type: gelu, input: d}",
    "{type: silu, input: d}",
    "{type: softplus, input: d}",
    "{type: prelu, input: e}",
    "{type: dice, input: e}",
    "{type: batch_norm, input: d, epsilon: 0.01}",
    "{type: batch_norm, input: i, activation: silu}",
    "{type: layer_norm, input: e, epsilon: 0.01}",
    "{type: unit_norm, input: d}",
    "{type: softmax, input: e}",
    "{type: dense, input: d, units: 3, name: s}, {type: softmax, input: [s, e]}",
    "{type: matmul, input: [e, e], transpose_b: true}",
    "{type: matmul, input: [e, e], transpose_a: true}",
    "{type: reshape, input: d, shape: [5, 3], name: s}, {type: matmul, input: [e, s]}",
    ("{type: reshape, input: d, shape: [5, 3], name: s}, "
     "{type: matmul, input: [e, s], transpose_a: true, transpose_b: true}"),
    "{type: attention, input: [q, e], hidden: [4], activation: tanh}",
    "{type: attention, input: [q, e], hidden: [], softmax: false}",
    "{type: attention, input: [q, e], score: dot}",
    "{type: conv, input: i, filters: 3}",
    "{type: conv, input: i, filters: 6, size: 2, stride: 2, groups: 2, activation: tanh}",
    "{type: depthwise_conv, input: i, stride: 2, bias: false}",
    "{type: max_pool, input: i, size: 3, stride: 2, padding: 1}",
    "{type: max_pool, input: i}",
    "{type: avg_pool, input: i, size: 3, stride: 1, padding: 1}",
    "{type: avg_pool, input: e}",
    ("{type: dense, input: e, units: 5, name: s}, "
     "{type: retrieval, input: [q, s], column: c, temperature: 2}"),
};

inline std::string type_of(const std::string& layers) {
  return config::parse_yaml("[" + layers + "]", "test").items.back()["type"].text;
}

// The layers sit between others that have parameters, so their inputs' gradients count too. What
// they read has a second reader, and both must add to its gradient.
inline graph::Graph graph_around(const std::string& layers, backend::Loss loss) {
  const bool retrieves = type_of(layers) == "retrieval";
  const bool has_image = layers.find("input: i") != std::string::npos;
  const size_t classes = loss == backend::Loss::kMulticlass ? 3 : 1;
  std::string text =
      "[{name: e, type: embedding, dim: 5}, {name: d, type: dense, input: dense_input, units: 15}, "
      "{name: q, type: dense, units: 5}, ";
  if (has_image)
    text += "{type: dense, input: d, units: 80}, {name: i, type: reshape, shape: [5, 4, 4]}, ";
  text += layers.substr(0, layers.size() - 1) + ", name: tried}";
  if (!retrieves) {
    text += fmt::format(", {{type: concat, input: [tried, e, d, q{}]}}, {{type: dense, units: {}}}",
                        has_image ? ", i" : "", classes + 1);
  }
  graph::Signature signature{2, {"a", "b", "c"}, {"shared", "shared", "c"}};
  if (!retrieves) signature.heads = {{loss, classes}, {backend::Loss::kBinary, 1, 0.5F}};
  return {config::parse_yaml(text + "]", "test"), signature};
}

// A batch for a graph of those columns.
struct OpCase {
  OpCase(graph::Graph given, size_t count, size_t rows_per_table)
      : graph(std::move(given)),
        examples(count),
        weights(random_floats(1, graph.layout().dense_size)),
        dense(random_floats(3, count * 2)),
        places(count * 3) {
    std::multimap<uint32_t, uint32_t> listed;
    size_t start = graph.layout().widest_row();
    for (const TableLayout& table : graph.layout().tables) {
      for (size_t cell = 0; cell < places.size(); ++cell) {
        if (std::ranges::count(table.columns, cell % 3) == 0 || cell % 11 == 10) continue;
        places[cell] = static_cast<uint32_t>(start + draw(7, cell) % rows_per_table * table.width);
      }
      for (uint32_t cell = 0; cell < count * 3; ++cell) {
        if (std::ranges::count(table.columns, cell % 3) == 0) continue;
        for (size_t i = 0; i < draw(8, cell) % 5 / 2; ++i)
          listed.emplace(cell, start + draw(9 + i, cell) % rows_per_table * table.width);
      }
      start += rows_per_table * table.width;
    }
    for (const auto& [cell, place] : listed) {
      items.push_back(
          {cell / 3, cell % 3, static_cast<float>(unit_interval(draw(4, items.size())) - 0.3)});
      places.push_back(place);
    }
    rows = random_floats(2, start);
    std::fill_n(rows.begin(), graph.layout().widest_row(), 0.0F);
    for (float& weight : weights) weight /= 2;
    for (const Parameter& p : graph.layout().parameters) {
      if (p.name.ends_with("running_var")) std::fill_n(&weights[p.offset], p.size(), 0.7F);
    }
    for (size_t i = 0; i < count; ++i) {
      labels.push_back(i % 3 == 0 ? 0.0F : 1.0F);
      if (graph.signature().heads.size() > 1)
        labels.push_back(i % 4 == 1 ? NAN : static_cast<float>(i / 2 % 2));
      keys.push_back(static_cast<uint32_t>(draw(5, i)));
      example_weights.push_back(0.5F + 0.25F * static_cast<float>(i % 3));
    }
  }

  graph::Graph graph;
  size_t examples;
  std::vector<float> weights;
  std::vector<float> dense;
  std::vector<uint32_t> places;  // Some cells are missing.
  std::vector<float> rows;
  std::vector<Item> items;
  std::vector<float> labels;  // Some of a second task's are missing.
  std::vector<float> example_weights;
  std::vector<uint32_t> keys;
};

// Null, with a warning, where there is no GPU. A plug-in that was asked for must load.
inline std::unique_ptr<backend::Device> open_gpu(bool tf32 = false) {
  try {
    backend::load_cuda_plugin().cards();
    return backend::load_cuda_plugin().open(0, tf32);
  } catch (const InputError& error) {
    if (std::getenv("FLOTILLA_CUDA_PLUGIN") != nullptr) throw;  // NOLINT(concurrency-mt-unsafe)
    WARN("skipped, as " << error.what());
    return nullptr;
  }
}

template <class T>
backend::Array<T> put(const backend::Device& device, const std::vector<T>& values) {
  backend::Array<T> array(device, values.size(), "a test");
  device.transfer(array.data(), values.data(), values.size() * sizeof(T));
  return array;
}

template <class T>
std::vector<T> get(const backend::Device& device, const backend::Array<T>& array) {
  std::vector<T> values(array.capacity());
  device.transfer(values.data(), array.data(), values.size() * sizeof(T));
  device.finish();
  return values;
}

// Sums may cancel, so the tolerance goes by the largest value.
inline bool all_near(const std::vector<float>& actual, const std::vector<float>& expected,
                     double tolerance = 2e-5) {
  float largest = 1;
  for (const float value : expected) largest = std::max(largest, std::abs(value));
  return std::ranges::equal(actual, expected, [&](float a, float b) {
    return near(a / largest, b / largest, tolerance);
  });
}

struct Results {
  bool is_near(const Results& other, double tolerance = 2e-5) const {
    return near(loss, other.loss, tolerance) && all_near(scores, other.scores, tolerance) &&
           all_near(d_weights, other.d_weights, tolerance) &&
           all_near(d_rows, other.d_rows, tolerance);
  }

  double loss = 0;
  std::vector<float> scores;
  std::vector<float> d_weights;
  std::vector<float> d_rows;
};

// Evaluates the batch, and trains on it in so many pieces. It does both twice, so that on a GPU the
// results are a replay's.
inline Results run_case(const backend::Device& device, const OpCase& c,
                        const graph::Passes& passes = {}, size_t pieces = 1) {
  using backend::Array;
  const Array dense = put(device, c.dense), labels = put(device, c.labels),
              weights = put(device, c.weights), rows = put(device, c.rows);
  const Array places = put(device, c.places), order = put(device, c.places),
              starts = put(device, c.places), keys = put(device, c.keys);
  const Array d_weights = put(device, std::vector<float>(c.weights.size())),
              d_rows = put(device, c.rows);
  const size_t width = c.graph.signature().outputs();
  const Array<float> scores(device, c.examples * width, "a test");
  const Array items = put(device, c.items);
  const Array example_weights = put(device, c.example_weights);
  const Array<double> loss(device, 1, "a test");
  const graph::Feed feed{c.examples,
                         dense.data(),
                         {places.data(), order.data(), starts.data(), items.data(), c.items.size()},
                         labels.data(),
                         weights.data(),
                         rows.data(),
                         d_weights.data(),
                         d_rows.data(),
                         loss.data(),
                         example_weights.data(),
                         keys.data()};
  const graph::Schedule forward = graph::Schedule::forward(c.graph, passes, device);
  const graph::Schedule both(c.graph, passes, device);
  graph::Executor evaluator(forward, device);
  graph::Executor trainer(both, device);
  backend::Recording recording;
  for (int pass = 0; pass < 2; ++pass) {
    device.replay(recording, [&] {
      device.sort_cells(feed.cells, c.places.size());
      device.zero({d_rows.data(), 1, c.rows.size()});
      evaluator.run(feed);
      if (c.examples > 0) device.copy(evaluator.output(), {scores.data(), c.examples, width});
      for (size_t piece = 0; piece < pieces; ++piece) {
        const size_t first = c.examples * piece / pieces;
        trainer.begin(feed,
                      {first, c.examples * (piece + 1) / pieces - first, piece > 0, piece > 0});
        trainer.run(0, both.steps().size());
      }
    });
  }
  Results results{get(device, loss)[0], get(device, scores), get(device, d_weights),
                  get(device, d_rows)};
  std::fill_n(results.d_rows.begin(), c.graph.layout().widest_row(), 0.0F);
  return results;
}

}  // namespace flotilla::testing
