// Scoring with a saved model, in this process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "errors.h"

namespace flotilla::client {

// Both are in seconds since 1970.
struct Date {
  double seconds = 0;
};
struct Time {
  double seconds = 0;
};

// As a data file would have it. Empty text and NaN are missing.
using Value = std::variant<std::string, int64_t, uint64_t, float, double, Date, Time>;

struct Column {
  std::string name;
  std::vector<Value> values;  // One for each row, or one for all.
  // For a column of lists: where each row's values end.
  std::vector<size_t> ends;
};

// Any thread may call it.
class Model {
 public:
  // A model's folder, a run's, or a published base or delta.
  explicit Model(const std::string& folder);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  // Those that it reads. Others are passed over.
  std::vector<std::string> columns() const;
  std::string version() const;
  size_t scores_per_row() const;
  // What `worker predict` prints, row after row.
  std::vector<float> predict(const std::vector<Column>& columns) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace flotilla::client
