#include "serve/batcher.h"

#include "base/text.h"

namespace flotilla::serve {

Batcher::Batcher(std::shared_ptr<const Model> model)
    : model_(std::move(model)),
      schedule_(graph::Schedule::forward(model_->graph(), {}, backend::cpu_device())),
      recipe_(model_->job().data, {.has_labels = false, .has_weights = false}),
      encoder_(recipe_),
      examples_(recipe_),
      forward_(*model_, schedule_) {
  for (const input::Query::Column& column : recipe_.query.columns())
    inputs_.push_back({column.name});
  for (const data::Recipe::Source& source : recipe_.dense) note_inputs(source, false);
  for (const data::Recipe::Source& source : recipe_.sparse) note_inputs(source, true);
  row_.resize(inputs_.size());
}

void Batcher::note_inputs(const data::Recipe::Source& source, bool is_sparse) {
  for (const data::Recipe::Source& part : source.parts) note_inputs(part, true);
  if (!source.parts.empty()) return;
  const data::Feature& feature = *source.feature;
  Input& own = inputs_[source.column];
  own.width = std::max(own.width, static_cast<size_t>(feature.width));
  if (source.weights && feature.separator) inputs_[*source.weights].weighs_list = true;
  own.is_time |= feature.time != data::TimePart::kNone;
  own.is_category |= is_sparse && feature.time == data::TimePart::kNone && !feature.buckets_ids();
}

std::optional<size_t> Batcher::find_input(std::string_view name) const {
  return recipe_.query.find(trim(name));
}

// Returns the number of rows.
size_t Batcher::match(std::span<const Column> columns) {
  matched_.assign(inputs_.size(), nullptr);
  const Column* leader = nullptr;
  for (const Column& column : columns) {
    const std::optional<size_t> number = find_input(column.name);
    if (!number) continue;
    if (std::exchange(matched_[*number], &column) != nullptr)
      throw InputError("the feature {} is given twice; keep one", quote(column.name));
    if (column.cells.size() == 1) continue;
    if (leader != nullptr && leader->cells.size() != column.cells.size())
      throw InputError("the feature {} has {}, and {} has {}; give each the same number, or one",
                       quote(column.name), counted(column.cells.size(), "row"), quote(leader->name),
                       leader->cells.size());
    leader = &column;
  }
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (matched_[i] == nullptr) missing.push_back(quote(inputs_[i].name));
  }
  if (!missing.empty())
    throw InputError("{} missing: {}; give every one, with an empty value or NaN where it has none",
                     missing.size() == 1 ? "a feature is" : "features are", join(missing));
  return leader != nullptr ? leader->cells.size() : 1;
}

// Or a small request could take any memory and time.
void Batcher::check_repeats(size_t rows) const {
  size_t bytes = 0;
  for (const Column* column : matched_) {
    if (column->cells.size() != 1 || rows == 1) continue;
    std::string room;
    const bool is_list = column->cells[0].kind == input::Cell::Kind::kList;
    for (const input::Cell& each : is_list ? column->items : column->cells)
      bytes += rows * (input::text_of(each, room).size() + 1);
    if (bytes > kMostRepeatedBytes)
      throw InputError("the feature {} is too long to stand for all of {}; send fewer at a time",
                       quote(column->name), counted(rows, "row"));
  }
}

Run Batcher::add(std::span<const Column> columns, size_t most_rows) {
  if (std::exchange(is_finished_, false)) scores_.clear();
  const size_t rows = match(columns);
  if (rows > most_rows)
    throw InputError("there are {}; send at most {} at a time", counted(rows, "row"),
                     with_commas(most_rows));
  if (most_rows != SIZE_MAX) check_repeats(rows);
  const Run place{scores_.size() + examples_.size * scores_per_row(), rows * scores_per_row()};
  const input::Row row{.cells = row_.data(), .decimal = recipe_.options.decimal};
  size_t listed = 0;
  for (size_t r = 0; r < rows; ++r) {
    for (size_t i = 0; i < row_.size(); ++i)
      row_[i] = matched_[i]->cells[matched_[i]->cells.size() == 1 ? 0 : r];
    try {
      encoder_.append(row, examples_);
    } catch (const data::BadCell& bad) {
      throw InputError("the feature {}, at index {}: {}", quote(inputs_[bad.column].name), r,
                       bad.problem);
    }
    listed += examples_.item_count() - examples_.items_before(examples_.size - 1);
    if (examples_.size == kBatchRows) score_waiting();
    if (most_rows != SIZE_MAX && listed > kMostListedIds)
      throw InputError(
          "the lists and crosses of the first {} hold over {} ids; send fewer at a time",
          counted(r + 1, "row"), with_commas(kMostListedIds));
  }
  return place;
}

void Batcher::score_waiting() {
  const ConstMatrix outputs = forward_.run(examples_);
  const size_t width = scores_per_row();
  const size_t first = scores_.size();
  scores_.resize(first + examples_.size * width);
  for (size_t r = 0; r < examples_.size; ++r)
    model_->graph().signature().score(outputs.row(r), &scores_[first + r * width]);
  examples_.size = 0;
  ++batches_;
}

std::span<const float> Batcher::finish() {
  if (examples_.size > 0) score_waiting();
  is_finished_ = true;
  return scores_;
}

}  // namespace flotilla::serve
