#pragma once

#include "exports/network.h"

namespace flotilla::exports {

// The JSON that says how raw columns become the network's inputs, and what its scores are.
std::string describe_features(const roles::Job& job, const Network& network);

}  // namespace flotilla::exports
