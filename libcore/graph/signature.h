#pragma once

#include <string>
#include <vector>

#include "backend/device.h"

namespace flotilla::graph {

// A task: some neighbouring outputs of the last layer, and the loss that they go into. Those of
// retrieval are a score, the query's vector and the candidate's.
struct Head {
  size_t scores() const { return loss == backend::Loss::kRetrieval ? 1 : width; }

  backend::Loss loss = backend::Loss::kBinary;
  size_t width = 1;
  float factor = 1;
  std::string name;
  size_t candidate_column = 0;  // Of retrieval.
};

// What the data gives a model, and what the loss needs from it.
struct Signature {
  size_t outputs() const;
  size_t scores() const;
  // One example's outputs, on the host, as they would be had no negatives been dropped.
  void correct(const float* outputs, float* corrected) const;
  // Sets its scores, which for classes are probabilities.
  void score(const float* outputs, float* scores) const;

  size_t dense_width = 0;
  std::vector<std::string> sparse_columns;  // A history has several of one name.
  std::vector<std::string> tables;          // The name of each sparse column's table.
  std::vector<Head> heads{Head()};
  size_t most_items = 0;
  float logit_shift = 0;  // Only with one binary task.
};

}  // namespace flotilla::graph
