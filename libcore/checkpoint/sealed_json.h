// Small JSON files that name their format and version, and end in a checksum of what comes before.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "base/error.h"
#include "base/file.h"

namespace flotilla::checkpoint {

using Json = nlohmann::ordered_json;

// A stored file is missing, cut short or altered. The message names it.
class Damaged : public Error {
 public:
  using Error::Error;
};

struct Format {
  const char* name;
  int version;
};

void write_sealed(const Path& path, Format format, const Json& fields);

// Calls `read(fields)`. Throws Damaged, or InputError for a version that is newer than `format`.
void read_sealed(const Path& path, Format format, const std::function<void(const Json&)>& read);

}  // namespace flotilla::checkpoint
