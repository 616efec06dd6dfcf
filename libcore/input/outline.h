// What a file is like, when no job says what to look for.
#pragma once

#include <string>
#include <vector>

#include "input/records.h"

namespace flotilla::input {

struct Outline {
  Format format = Format::kCsv;
  std::vector<std::string> names;  // For delimited text with no header, the first row.
  bool has_header = true;
  char separator = ',';
  uint64_t titles = 0;  // The lines before it.
};

Outline outline_of(const FileInfo& file, const Options& options, const Patience& patience);
Outline outline_delimited(RecordScanner& records, const Options& options);

}  // namespace flotilla::input
