// The job of programs that own their loop. They declare its parameters, and read their own data.
#pragma once

#include "roles/job/job.h"

namespace flotilla::roles {

inline constexpr size_t kMostIdsInCall = 1 << 24;

// Those keys of a job that apply to such a one.
config::Value own_loop_keys(const config::Value& job);

// Builds the rest of a job whose options have been read. Throws InputError.
void settle_own_loop(Job& job, const config::Value& source);

// The job with only these in model.declared.
config::Value declaring(config::Value declared);
// Throws InputError unless a program declares what its job has.
void check_declared(const config::Value& declared, const Job& job);

// The Markdown reference of an entry of model.declared.
std::string declaration_reference();

}  // namespace flotilla::roles
