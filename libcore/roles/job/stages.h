// What follows from a job for the stages of its pipeline. With accelerators there are two: the
// lookups, and the rest.
#pragma once

#include "base/pulse.h"
#include "roles/job/job.h"

namespace flotilla::roles {

// Returns the cut that the job gives, if any. Throws InputError for what does not go with a
// pipeline, or with accelerators.
graph::Staging settle_stages(const Job& job, const config::Value& source);
// The same for a wrong number of workers.
void check_stages(const Job& job, size_t workers);

// 1 unless the job is a pipeline. One process takes the whole model as one stage.
size_t count_stages(const Job& job, size_t workers);

// As the layers say, or else by what they cost on this device.
graph::Staging cut_stages(const Job& job, size_t stages, size_t lanes,
                          const backend::Device& device, Pulse& pulse);

// The same from the seconds of each node, for workers that have so much memory.
graph::Staging cut_by_cost(const Job& job, size_t stages, std::vector<double> seconds,
                           double memory);

// The job with the graph, the layout and the passes of one stage. With no staging it is the same.
Job job_of_stage(Job job, const graph::Staging& staging, size_t stage);

// A line for each stage.
std::vector<std::string> describe_stages(const Job& job, const graph::Staging& staging);

}  // namespace flotilla::roles
