#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace flotilla::fuzz {

// `run` may throw Error, which is how bad input is refused. Anything else is a finding.
struct Target {
  std::vector<std::string> (*seeds)();
  void (*run)(std::string_view input);
};

Target frame_target();
Target manifest_target();
Target data_target();

// A file in memory with these bytes, until the next call.
Path file_with(std::string_view bytes);

}  // namespace flotilla::fuzz
