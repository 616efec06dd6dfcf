// What unit tests share. It is the one file that knows Catch2's version.
#pragma once

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <cmath>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"

namespace flotilla::testing {

// A folder that goes with this object.
class Scratch {
 public:
  Scratch() { make_folder(folder_); }
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  Path operator/(const std::string& name) const { return folder_ / name; }

  Path write(const std::string& name, std::string_view contents) const {
    make_folder((folder_ / name).parent_path());
    File::create(folder_ / name).write(std::as_bytes(std::span(contents)));
    return folder_ / name;
  }

 private:
  Path folder_ = std::filesystem::temp_directory_path() / ("flotilla-" + random_hex(8));
};

// Uniform in (-1, 1).
inline std::vector<float> random_floats(uint64_t seed, size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(2 * unit_interval(draw(seed, i)) - 1);
  }
  return values;
}

// The message of the `Expected` that `action` throws.
template <class Expected = InputError, class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

inline bool has(const std::string& text, const std::string& part) {
  UNSCOPED_INFO("the text is: " << text);
  return text.find(part) != std::string::npos;
}

inline bool near(double actual, double expected, double tolerance = 1e-5) {
  const bool close = std::abs(actual - expected) <= tolerance * std::max(1.0, std::abs(expected));
  if (!close) UNSCOPED_INFO(actual << " is not " << expected);
  return close;
}

}  // namespace flotilla::testing
