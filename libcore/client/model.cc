#include "client/model.h"

#include <algorithm>
#include <mutex>

#include "base/text.h"
#include "client/translate.h"
#include "serve/batcher.h"

extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int count);

namespace flotilla::client {
namespace {

using input::Cell;

struct CellOf {
  Cell operator()(const std::string& text) const { return Cell::of_text(trim(text)); }
  Cell operator()(int64_t whole) const { return Cell::of_signed(whole); }
  Cell operator()(uint64_t bits) const { return Cell::of_unsigned(bits); }
  Cell operator()(float number) const { return Cell::of_number(Cell::Kind::kFloat, number); }
  Cell operator()(double number) const { return Cell::of_number(Cell::Kind::kDouble, number); }
  Cell operator()(Date date) const { return Cell::of_number(Cell::Kind::kDate, date.seconds); }
  Cell operator()(Time time) const { return Cell::of_number(Cell::Kind::kTime, time.seconds); }
};

serve::Column cells_of(const Column& column) {
  serve::Column own{column.name};
  std::vector<Cell>& values = column.ends.empty() ? own.cells : own.items;
  values.reserve(column.values.size());
  for (const Value& each : column.values) values.push_back(std::visit(CellOf(), each));
  if (column.ends.empty()) return own;
  if (!std::ranges::is_sorted(column.ends) || column.ends.back() != values.size())
    throw InputError("the `ends` of {} must rise to its number of values", quote(column.name));
  size_t first = 0;
  for (const size_t end : column.ends)
    own.cells.push_back(
        Cell::of_list(std::span(values).first(end).subspan(std::exchange(first, end))));
  return own;
}

// Our products run on one thread, and the caller's own OpenMP is not to notice.
struct KeptThreads {
  ~KeptThreads() { omp_set_num_threads(count); }
  const int count = omp_get_max_threads();
};

}  // namespace

struct Model::State {
  Pulse pulse;
  std::shared_ptr<const serve::Model> model;
  std::vector<std::string> columns;
  std::mutex mutex;
  std::vector<std::unique_ptr<serve::Batcher>> idle;
};

Model::Model(const std::string& folder) : state_(std::make_unique<State>()) {
  translated([&] {
    state_->model = std::make_shared<serve::Model>(folder, state_->pulse);
    state_->idle.push_back(std::make_unique<serve::Batcher>(state_->model));
  });
  for (const serve::Input& each : state_->idle[0]->inputs()) state_->columns.push_back(each.name);
}

Model::~Model() = default;

std::vector<std::string> Model::columns() const {
  return state_->columns;
}

std::string Model::version() const {
  return state_->model->manifest().version();
}

size_t Model::scores_per_row() const {
  return state_->model->graph().signature().scores();
}

std::vector<float> Model::predict(const std::vector<Column>& columns) const {
  const KeptThreads threads;
  std::unique_ptr<serve::Batcher> batcher;
  if (const std::lock_guard lock(state_->mutex); !state_->idle.empty()) {
    batcher = std::move(state_->idle.back());
    state_->idle.pop_back();
  }
  std::vector<float> scores = translated([&] {
    if (!batcher) batcher = std::make_unique<serve::Batcher>(state_->model);
    std::vector<serve::Column> all(columns.size());
    std::ranges::transform(columns, all.begin(), cells_of);
    batcher->add(all);
    const std::span<const float> own = batcher->finish();
    return std::vector(own.begin(), own.end());
  });
  const std::lock_guard lock(state_->mutex);
  state_->idle.push_back(std::move(batcher));
  return scores;
}

}  // namespace flotilla::client
