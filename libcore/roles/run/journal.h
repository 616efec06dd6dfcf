// What a scheduler must remember to take a running job back. The nodes tell it the rest.
#pragma once

#include <cstdint>
#include <string>

#include "checkpoint/pass_record.h"

namespace flotilla::roles {

struct Journal {
  // `place` names it in errors. Throws as `checkpoint::unseal` does.
  static Journal parse(const std::string& text, const std::string& place);
  std::string text() const;

  std::string job_id;
  std::string settings;      // A hash of all on which the nodes agree.
  uint64_t formation = 0;    // The last that was begun.
  uint64_t valid_since = 1;  // What nodes hold from earlier formations is out of date.
  uint64_t recoveries = 0;
  uint64_t steps_redone = 0;
  uint64_t lanes = 0;  // 0 until they are chosen.
  uint64_t disks = 0;  // A hash of local data, or 0.
  // What strategy.auto has chosen, and the `settings` before that. A standby has no other copy.
  std::string choice;
  std::string unchosen_settings;
  checkpoint::PassRecord pass;
};

// Whether the text of a journal is that of this job.
bool mentions_job(const std::string& text, const std::string& job_id);

}  // namespace flotilla::roles
