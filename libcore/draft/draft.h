// `worker init`: a first job for some data.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace flotilla::draft {

struct DraftOptions {
  std::vector<std::string> paths;
  std::optional<std::string> label;
  std::vector<std::string> assignments;
};

// YAML, with the reason for each choice in a comment.
std::string draft_job(const DraftOptions& options);

}  // namespace flotilla::draft
