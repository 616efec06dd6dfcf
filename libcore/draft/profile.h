// What a sample of some files shows of each of their columns.
#pragma once

#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "data/options.h"
#include "input/files.h"

namespace flotilla::draft {

// It counts values, of which a list has several.
struct Profile {
  static constexpr size_t kMostWords = 4;

  bool is_numeric() const { return numbers == values && values > 0; }

  std::string name;
  uint64_t filled = 0;  // Rows.
  uint64_t values = 0;
  uint64_t numbers = 0;
  uint64_t fractions = 0;
  uint64_t dates = 0;
  std::map<std::string, uint64_t> separators;  // Of the texts that look like lists.
  std::set<std::string> words;                 // The first few that are not numbers.
  double heaviest = 0;                         // Of the weights of its ids.
  double least = INFINITY;
  double most = -INFINITY;
  bool has_lists = false;
  size_t shortest_list = SIZE_MAX;
  size_t longest_list = 0;
  std::map<std::string, uint64_t> counts;  // Of the first so many distinct ones.
};

struct Survey {
  std::vector<Profile> columns;
  uint64_t rows = 0;  // Up to a limit.
  bool has_more_rows = false;
  uint64_t sampled_rows = 0;
  uint64_t bad_rows = 0;  // In the sample.
  std::string first_bad_row;
  size_t most_items = 0;  // In a row.
};

// `labels` are those of `names` that may be in a file of their own.
Survey survey(const std::vector<input::FileInfo>& files, const data::DataOptions& options,
              const std::vector<std::string>& names, const std::vector<std::string>& labels,
              const input::Patience& patience);

}  // namespace flotilla::draft
