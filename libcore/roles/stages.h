// What follows from a job for the stages of its pipeline.
#pragma once

#include "base/pulse.h"
#include "roles/job.h"

namespace flotilla::roles {

// Both throw InputError: for what does not go with a pipeline, and for a wrong number of workers.
void check_pipeline(const Job& job, const config::Value& source);
void check_stages(const Job& job, size_t workers);

// 1 unless the job is a pipeline. One process takes the whole model as one stage.
size_t count_stages(const Job& job, size_t workers);

// As the layers say, or else by what they cost on this device.
graph::Staging cut_stages(const Job& job, size_t stages, size_t lanes,
                          const backend::Device& device, Pulse& pulse);

// The job with the graph, the layout and the passes of one stage. With no staging it is the same.
Job job_of_stage(Job job, const graph::Staging& staging, size_t stage);

// A line for each stage.
std::vector<std::string> describe_stages(const Job& job, const graph::Staging& staging);

}  // namespace flotilla::roles
