// Which parameters a model has, and where each one lies. Graphs, stores and files share this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensor/initializer.h"

namespace flotilla {

// Where a parameter lives and is updated.
enum class Home {
  kShards,     // On pservers, or on workers that stand in for them. It is pushed and pulled.
  kWorkers,    // Whole on every worker. Its gradient is allreduced.
  kElsewhere,  // In the layout of a pipeline's stage: with another stage.
};

// A stretch of the flat array of dense weights.
struct Run {
  size_t offset = 0;
  size_t size = 0;
};

// Appends a run, or lengthens the last one if the two meet.
void join_run(std::vector<Run>& runs, Run run);

// A parameter that follows the data, and is not trained. It moves by its rate times its "gradient",
// so that it travels and is saved like any other.
struct Statistic {
  double rate = 1;
  bool is_total = false;  // Its gradient is summed over the examples, and not averaged.
  size_t uses = 1;        // The layers that share it. Each adds to its gradient.
};

struct Parameter {
  size_t size() const;
  // Of a dense parameter, with the gap that starts the next one on a cache line.
  Run run() const;
  // What its initializer draws from, in a job with this seed.
  uint64_t seed(uint64_t job_seed) const;

  std::string name;
  std::vector<size_t> shape;  // For a sparse parameter, of one row.
  Initializer initializer;
  bool sparse = false;
  size_t table = 0;           // Of a sparse parameter.
  size_t offset = 0;          // Within its table's row, or within the flat array of dense weights.
  Home home = Home::kShards;  // The same for all sparse parameters.
  std::optional<Statistic> statistic;
};

// A set of ids. All the sparse parameters of a table share its rows, so that an id which has an
// embedding and a linear weight is sent and looked up once.
struct TableLayout {
  std::string name;
  std::vector<size_t> columns;  // The sparse columns whose ids it holds.
  std::vector<size_t> parameters;
  size_t width = 0;
  // Whether a row ends in its shows and clicks. They are part of `width`, and a batch's are summed
  // and sent as its gradient is.
  bool has_counts = false;
};

inline constexpr size_t kCountFloats = 2;

struct Layout {
  // Both return the new parameter's number.
  size_t add_dense(std::string name, std::vector<size_t> shape, Initializer initializer);
  size_t add_sparse(std::string name, size_t table, size_t width, Initializer initializer);

  size_t widest_row() const;
  bool has_any(Home home) const;
  bool has_tables(Home home) const;
  // The dense parameters of a home, with neighbours joined.
  std::vector<Run> dense_runs(Home home) const;

  std::vector<Parameter> parameters;
  std::vector<TableLayout> tables;
  size_t sparse_columns = 0;
  size_t most_items = 0;  // That an example may have beyond those.
  size_t dense_size = 0;  // With the gaps.
};

}  // namespace flotilla
