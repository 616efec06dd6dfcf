// Small JSON files that name their format and version, and end in a checksum of what comes before.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "base/error.h"
#include "base/storage.h"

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

std::string seal(Format format, const Json& fields);
void write_sealed(const Path& path, Format format, const Json& fields);

using ReadFields = std::function<void(const Json&)>;

// Both throw Damaged, or InputError for a version that is newer than `format`.
void unseal(const std::string& text, const std::string& name, Format format,
            const ReadFields& read);
void read_sealed(const Path& path, Format format, const ReadFields& read,
                 const Storage& storage = *local_storage());

}  // namespace flotilla::checkpoint
