#include "convert/conversion.h"

#include "base/text.h"

namespace flotilla::convert {

using config::Value;

void Conversion::note(const Value& where, const std::string& text) {
  notes.push_back(
      fmt::format("{}{}{}: {}", where.place, where.key.empty() ? "" : ": ", where.key, text));
}

void Conversion::note_rest(const Value& message) {
  for (const Value& field : message.items)
    note(field, "a job has nothing like it, so it is left out");
}

void set_number(Value& map, const char* key, double number) {
  map.set(key, config::encode(parse_number(fmt::format("{:.12g}", number)).value_or(number)));
}

void set_unless_zero(Value& map, const char* key, std::optional<double> number) {
  if (number.value_or(0) != 0) set_number(map, key, *number);
}

Value linear_schedule(double rate, double slope, double floor, const char* unit) {
  Value schedule;
  if (slope > 0 && floor < rate) {
    schedule.set("type", Value::string("linear")).set("unit", Value::string(unit));
    set_number(schedule, "length", (rate - floor) / slope);
    set_number(schedule, "end_rate", floor);
  }
  return schedule;
}

}  // namespace flotilla::convert
