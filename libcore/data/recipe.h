#pragma once

#include <optional>
#include <vector>

#include "data/options.h"
#include "input/table.h"

namespace flotilla::data {

// What some rows are read for.
struct Purpose {
  enum class Rows {
    kAll,
    kTraining,  // Less those that a filter holds out, and the negatives that are dropped.
    kHeld,
  };

  Rows rows = Rows::kAll;
  bool has_labels = true;
  bool has_weights = true;
  // Columns whose text each example carries along.
  std::vector<input::Query::Column> tags;
  bool tags_categories = false;  // Whether that is spelled as for a sparse feature.
  uint64_t seed = 0;
  // Features that the files need not have. The sparse ones that are listed come out missing.
  bool has_dense = true;
  std::vector<std::string> unread;
};

// A job's features, with every name resolved. Threads share it.
struct Recipe {
  // Where a feature's values come from.
  struct Source {
    const Feature* feature = nullptr;
    uint32_t column = 0;    // Among the query's.
    bool is_plain = false;  // Nothing is declared of it.
    bool is_unread = false;
    std::optional<size_t> weights;
    std::vector<Source> parts;  // Of a cross.
  };

  Recipe(DataOptions data, Purpose use);
  Recipe(const Recipe&) = delete;

  const DataOptions options;
  const Purpose purpose;
  const size_t dense_width;
  const size_t sparse_width;
  input::Query query;
  std::vector<size_t> labels;  // Empty unless they are wanted.
  std::optional<size_t> weight;
  std::optional<size_t> time;  // Of a holdout.
  std::vector<Source> dense;
  std::vector<Source> sparse;
  std::vector<size_t> tags;
  // The features that still lack numbers from the data, in the order of `options.described`.
  std::vector<Source> unfitted;

 private:
  Source source_of(const std::string& name, const char* key, bool is_dense);
};

}  // namespace flotilla::data
