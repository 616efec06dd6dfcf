#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace flotilla {

// What a node has done, by name, for a run's summary.
using Counters = std::map<std::string, uint64_t>;

}  // namespace flotilla
