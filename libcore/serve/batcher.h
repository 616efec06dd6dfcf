// From columns of raw values to scores, by the encoder that training uses.
#pragma once

#include <memory>

#include "data/encoder.h"
#include "serve/model.h"

namespace flotilla::serve {

// A cell for each row, or one for all of them. It owns neither its name nor its texts.
struct Column {
  std::string_view name;
  std::vector<input::Cell> cells;
  std::vector<input::Cell> items;  // Of the cells that are lists.
};

// A column that a model reads.
struct Input {
  std::string name;
  size_t width = 1;
  bool is_category = false;
  bool is_time = false;
  bool weighs_list = false;
};

// Gathers the rows of any number of requests into batches. Each thread needs its own.
class Batcher {
 public:
  static constexpr size_t kBatchRows = 512;
  // Of the values that stand for all rows of a request, times those rows.
  static constexpr size_t kMostRepeatedBytes = 1 << 25;
  // Of a request. A cross makes many from few bytes.
  static constexpr size_t kMostListedIds = 1 << 24;

  explicit Batcher(std::shared_ptr<const Model> model);

  const Model& model() const { return *model_; }
  const std::vector<Input>& inputs() const { return inputs_; }
  // Its number among those, in any letter case.
  std::optional<size_t> find_input(std::string_view name) const;
  size_t scores_per_row() const { return model_->graph().signature().scores(); }

  // Returns where its scores will be. Columns that the model does not read are passed over. Throws
  // an InputError that names the column, and then the others' rows are not harmed.
  Run add(std::span<const Column> columns, size_t most_rows = SIZE_MAX);
  // The scores of all that has been added since the last call. They last until the next `add`.
  std::span<const float> finish();
  uint64_t take_batches() { return std::exchange(batches_, 0); }

 private:
  void note_inputs(const data::Recipe::Source& source, bool is_sparse);
  size_t match(std::span<const Column> columns);
  void check_repeats(size_t rows) const;
  void score_waiting();

  const std::shared_ptr<const Model> model_;
  const graph::Schedule schedule_;
  const data::Recipe recipe_;
  std::vector<Input> inputs_;
  data::Encoder encoder_;
  data::Examples examples_;
  Forward forward_;
  std::vector<const Column*> matched_;  // For each input.
  std::vector<input::Cell> row_;
  std::vector<float> scores_;
  bool is_finished_ = false;
  uint64_t batches_ = 0;
};

}  // namespace flotilla::serve
