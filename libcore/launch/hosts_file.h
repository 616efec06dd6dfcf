// The file of `launch --hosts`. docs/hosts.md describes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace flotilla::launch {

struct Host {
  std::string name;  // As ssh takes it.
  size_t workers = 0;
  size_t servers = 0;
  size_t accelerators = 0;
};

struct Wanted {
  std::optional<size_t> workers;
  std::optional<size_t> servers;
  size_t default_servers = 1;
  std::optional<size_t> accelerators;
};

// The hosts that have any daemon. A role that the file gives no count for is dealt out over all.
// Throws InputError.
std::vector<Host> read_hosts(const Path& file, const Wanted& wanted);

}  // namespace flotilla::launch
