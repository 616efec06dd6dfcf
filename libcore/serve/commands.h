// The commands that score with a saved model. Each throws if it cannot.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cluster/variables.h"

namespace flotilla::serve {

struct ScoringArguments {
  std::string model;
  std::vector<std::string> files;
  std::vector<std::string> assignments;
  std::vector<std::string> kept;     // Columns.
  std::optional<std::string> layer;  // Whose output is printed in place of the scores.
};

// A line for each row of the files: the kept cells, and then each task's score or its classes'
// probabilities.
void predict(const ScoringArguments& arguments);

// The figures of a summary's `eval`, as JSON.
void evaluate(const ScoringArguments& arguments);

struct ServingArguments {
  std::string model;
  std::string name;  // Empty: it answers to any.
  std::string host;  // Both in place of MS_HTTP_HOST and MS_HTTP_PORT.
  std::optional<uint16_t> port;
  std::optional<size_t> threads;
  uint64_t max_request_bytes = 8 << 20;
  size_t max_queue = 256;
  bool trusts_network = false;
};

// Answers the Open Inference Protocol until a signal comes.
void serve(const ServingArguments& arguments, const cluster::Variables& variables);

}  // namespace flotilla::serve
