#pragma once

#include <string>

namespace flotilla::convert {

// Prints the job YAML for a file of protobuf text, and logs what it does not carry over exactly.
void convert(const std::string& file);

}  // namespace flotilla::convert
