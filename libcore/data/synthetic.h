#pragma once

#include <cstdint>

#include "base/file.h"

namespace flotilla::data {

struct SyntheticLog {
  uint64_t rows = 0;
  uint64_t day = 0;
  uint64_t seed = 1;
  uint64_t vocabulary = 1'000'000;  // The values that each category column can take.
};

// Writes clicks in Criteo's layout: a label, 13 counts and 26 categories, with tabs between them
// and no header. Categories follow Zipf's law with exponent 1.1. The chance of a click depends on
// single categories, on pairs of them and on the counts, in the same way for every seed, so one
// log can test a model that was trained on another.
void write_synthetic_log(const Path& path, const SyntheticLog& log);

}  // namespace flotilla::data
