#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/reader.h"
#include "serve/model.h"

namespace flotilla::serve {

// Scores the rows of files with a saved model.
class Scorer {
 public:
  struct Batch {
    data::Examples examples;
    std::vector<std::pair<size_t, data::BadRow>>
        skipped;          // Each with the example before which it stood.
    ConstMatrix outputs;  // Of the node that was asked for.
  };
  // Any thread calls it, and then calls what it returns in the order of the batches.
  using Visit = std::function<std::function<void()>(const Batch&)>;

  // `assignments` may say how files are read and what is measured, and nothing else.
  Scorer(const std::string& folder, const std::vector<std::string>& assignments);

  const roles::Job& job() const { return job_; }
  // Scores the rows of some files on all cores. Those before a row that ends it are still visited.
  // They need only the features on which the node depends, by default the last.
  void score(const std::vector<std::string>& paths, const data::Purpose& purpose,
             const Visit& visit, std::optional<size_t> node = std::nullopt);

 private:
  class Run;

  Pulse pulse_;
  const Model model_;
  const roles::Job job_;
};

}  // namespace flotilla::serve
