// Where a job on dated data stands. Its checkpoints and its journal hold this.
#pragma once

#include <map>
#include <string>

#include "checkpoint/sealed_json.h"

namespace flotilla::checkpoint {

struct PassRecord {
  static PassRecord from_json(const Json& json);
  Json to_json() const;

  bool is_open() const { return !name.empty() && !is_done; }

  std::string name;  // "2024-01-31", or "2024-01-31T08". Empty before the first.
  // The pass to whose publication this one's may be a delta, if there is one.
  std::string previous;
  uint64_t number = 0;  // From 0. It is the tables' period.
  uint64_t first_step = 0;
  // The ledger's totals at that step.
  uint64_t examples = 0;
  uint64_t bad_rows = 0;
  uint64_t row_sum = 0;
  uint64_t rows = 0;                    // That were scored.
  std::map<std::string, double> score;  // From before it was trained.
  std::string why_held;                 // Empty unless it fails `publish.require`.
  bool is_scored = false;
  bool is_done = false;
  // The model may not be the one that was published for this pass, so the next is a base.
  bool breaks_chain = false;
};

}  // namespace flotilla::checkpoint
