// Reads protobuf's text format with no schema.
#pragma once

#include "base/file.h"
#include "config/value.h"

namespace flotilla::config {

// A message is a map, and a field that is repeated is a list. Throws InputError with the line.
Value load_prototext(const Path& file);

}  // namespace flotilla::config
