// What the converters of Paddle's old configurations share.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <vector>

#include "config/codec.h"

namespace flotilla::convert {

// Part of a job, and what it does not have of its source.
struct Conversion {
  // Starts with where the value was written.
  void note(const config::Value& where, const std::string& text);
  // Notes every field that is still in the message.
  void note_rest(const config::Value& message);

  config::Value job = config::Value::map();
  std::vector<std::string> notes;
};

// Removes a field from a message, and reads it.
template <class T>
std::optional<T> take(config::Value& message, const char* name) {
  const config::Value field = message.take(name);
  std::optional<T> value;
  if (!field.is_null()) config::decode(field, value);
  return value;
}

// Sets a key to a number, rounded to 12 digits.
void set_number(config::Value& map, const char* key, double number);
// The same unless it is 0.
void set_unless_zero(config::Value& map, const char* key, std::optional<double> number);
// The schedule max(rate - slope * t, floor).
config::Value linear_schedule(double rate, double slope, double floor, const char* unit);

// What both old engines do otherwise than Flotilla.
inline constexpr const char* kRateInVelocity =
    "the old momentum multiplies each gradient by the rate of its own step, and this one the whole "
    "velocity by the present rate; they differ while the rate changes";
inline constexpr const char* kEpsilonInRoot =
    "the old rule adds epsilon inside the root, and this one after it; the root of epsilon is the "
    "nearest";
inline constexpr const char* kEpsilonBeforeCorrection =
    "the old Adam corrects the bias after it has added epsilon, and this one before; they differ "
    "where gradients are about as small as epsilon";

// Each takes the message apart.
Conversion from_v1(config::Value message);
Conversion from_go(config::Value message);
Conversion from_strategy(const config::Value& message);

}  // namespace flotilla::convert
