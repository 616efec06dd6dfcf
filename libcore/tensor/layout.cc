#include "tensor/layout.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace flotilla {

void join_run(std::vector<Run>& runs, Run run) {
  if (runs.empty() || runs.back().offset + runs.back().size != run.offset)
    runs.push_back({run.offset, 0});
  runs.back().size += run.size;
}

size_t Parameter::size() const {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

Run Parameter::run() const {
  constexpr size_t kLine = 16;
  return {offset, (size() + kLine - 1) / kLine * kLine};
}

uint64_t Parameter::seed(uint64_t job_seed) const {
  return draw(job_seed, hash_text(name));
}

size_t Layout::add_dense(std::string name, std::vector<size_t> shape, Initializer initializer) {
  parameters.push_back({std::move(name), std::move(shape), initializer, false, 0, dense_size});
  dense_size += parameters.back().run().size;
  return parameters.size() - 1;
}

size_t Layout::add_sparse(std::string name, size_t table, size_t width, Initializer initializer) {
  tables[table].parameters.push_back(parameters.size());
  parameters.push_back({std::move(name), {width}, initializer, true, table, tables[table].width});
  tables[table].width += width;
  return parameters.size() - 1;
}

size_t Layout::widest_row() const {
  size_t widest = 0;
  for (const TableLayout& table : tables) widest = std::max(widest, table.width);
  return widest;
}

bool Layout::has_any(Home home) const {
  return std::ranges::any_of(parameters, [&](const Parameter& p) { return p.home == home; });
}

bool Layout::has_tables(Home home) const {
  return !tables.empty() && parameters[tables[0].parameters[0]].home == home;
}

std::vector<Run> Layout::dense_runs(Home home) const {
  std::vector<Run> runs;
  for (const Parameter& parameter : parameters) {
    if (!parameter.sparse && parameter.home == home) join_run(runs, parameter.run());
  }
  return runs;
}

}  // namespace flotilla
