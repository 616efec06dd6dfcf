// The `publish` section of a job on dated data.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/pass_record.h"
#include "config/section.h"

namespace flotilla::roles {

struct PublishOptions {
  enum class OnFailure { kGoOn, kStop };

  void declare(config::Section& section);
  // `source` is the section as it was written.
  void check(const config::Value& source, bool has_binary_label) const;
  // What a scored pass fails, or nothing. A model that has learned nothing is held only to its
  // rows.
  std::string judge(const checkpoint::PassRecord& pass, bool has_learned) const;

  int64_t base_every = 7;
  int64_t keep_bases = 2;
  OnFailure on_failure = OnFailure::kGoOn;
  std::optional<int64_t> least_rows;
  std::optional<double> least_auc;
  std::optional<std::vector<double>> calibration;
};

}  // namespace flotilla::roles
