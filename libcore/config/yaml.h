// Reads and writes Values as YAML.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/file.h"
#include "config/value.h"

namespace flotilla::config {

inline constexpr size_t kMaxFileBytes = size_t{1} << 20;

Value load_yaml(const Path& file);

// `source` names the text in errors. Relative paths in it are relative to `folder`.
Value parse_yaml(const std::string& text, const std::string& source, const Path& folder = {});

// "a.b=1" as {a: {b: 1}}.
Value parse_assignment(std::string_view assignment);

std::string to_yaml(const Value& value);
std::string to_line(const Value& value);

}  // namespace flotilla::config
