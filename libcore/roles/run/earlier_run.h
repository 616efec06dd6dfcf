// What an output folder holds of an earlier run, and whether a job may go on from that.
#pragma once

#include "roles/run/output_folder.h"

namespace flotilla::roles {

inline constexpr std::string_view kJobHeader =
    "# The job of this run, with its defaults. Format 1.\n";

// All but its journal. Throws InputError rather than touch a model that is not this job's.
EarlierRun find_earlier_run(const OutputPaths& paths, Job job);

}  // namespace flotilla::roles
