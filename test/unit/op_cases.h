// Small graphs that between them hold every op, and a batch for them.
#pragma once

#include <map>

#include "config/yaml.h"
#include "graph/graph.h"
#include "testing.h"

namespace flotilla::testing {

inline const std::vector<std::string> kOpCases{
    "{type: embedding, dim: 17, columns: [a, c]}",
    "{type: embedding, dim: 2, combine: sum}",
    "{type: dense, input: e, units: 7}",
    "{type: dense, input: e, units: 7, activation: relu}",
    "{type: dense, input: e, units: 7, activation: sigmoid, bias: false}",
    "{type: dense, input: d, units: 19, activation: tanh}",
    "{type: fm, input: e}",
    "{type: fm, input: e, per_dimension: true}",
    "{type: concat, input: [e, dense_input, d, e]}",
    "{type: add, input: [e, d, e]}",
    "{type: multiply, input: [e, d]}",
    "{type: multiply, input: [d, d]}",
    "{type: bias, input: d}",
};

inline std::string type_of(const std::string& layer) {
  return config::parse_yaml(layer, "test")["type"].text;
}

// The layer sits between others that have parameters, so its inputs' gradients count too. "e" has
// two readers, which must both add to its gradient.
struct OpCase {
  OpCase(const std::string& layer, backend::Loss loss, size_t count, size_t rows_per_table)
      : graph(config::parse_yaml(
                  fmt::format("- {{name: e, type: embedding, dim: 5}}\n"
                              "- {{name: d, type: dense, input: dense_input, units: 15}}\n"
                              "- {}\n- {{type: concat, input: [{}3, e, d]}}\n"
                              "- {{type: dense, units: {}}}",
                              layer, type_of(layer), loss == backend::Loss::kMulticlass ? 4 : 2),
                  "test"),
              {2,
               {"a", "b", "c"},
               {"shared", "shared", "c"},
               {{loss, loss == backend::Loss::kMulticlass ? 3U : 1U},
                {backend::Loss::kBinary, 1, 0.5F}}}),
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
    for (size_t i = 0; i < count; ++i) {
      labels.insert(labels.end(),
                    {i % 3 == 0 ? 0.0F : 1.0F, i % 4 == 1 ? NAN : static_cast<float>(i / 2 % 2)});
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
  std::vector<float> labels;  // Of two tasks. Some of the second are missing.
  std::vector<float> example_weights;
};

}  // namespace flotilla::testing
