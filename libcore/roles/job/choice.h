// What strategy.auto makes of a job and the measures of its cluster.
#pragma once

#include "roles/job/forecast.h"

namespace flotilla::roles {

struct Choice {
  std::string text;                  // A strategy file.
  std::vector<std::string> reasons;  // Lines for the log, which it has as comments too.
};

// `source` is the job as it was written. Throws InputError if nothing fits.
Choice choose_strategy(const config::Value& source, const Measures& measures);

// The job with the keys of a choice that it leaves unset, and with `auto` off.
config::Value with_choice(config::Value source, const config::Value& choice);

}  // namespace flotilla::roles
