// What the scheduler makes of the hosts' figures for each table.
#pragma once

#include "cluster/membership.h"
#include "roles/job/job.h"

namespace flotilla::roles {

// None until a host has told of them.
std::vector<wire::TableStatusT> sum_tables(const Job& job, const cluster::Membership& members);

// Why the job cannot go on with this node's memory or spill, and what to set. Empty if it can.
std::string describe_shortage(const Job& job, const cluster::Member& member,
                              const std::string& spill_trouble);

}  // namespace flotilla::roles
