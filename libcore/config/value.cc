#include "config/value.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "config/yaml.h"

namespace flotilla::config {
namespace {

bool same_scalar(const Value& left, const Value& right) {
  if (left.text == right.text) return true;
  if (left.is_text || right.is_text) return false;
  if (const auto whole = parse_integer(left.text)) return whole == parse_integer(right.text);
  const auto number = parse_number(left.text);
  return number && number == parse_number(right.text);
}

std::optional<Difference> compare(const Value& left, const Value& right, const std::string& key) {
  if (left.is_map() && right.is_map()) {
    for (const Value* side : {&left, &right}) {
      for (const std::string& name : side->names) {
        const std::string inner = key.empty() ? name : fmt::format("{}.{}", key, name);
        if (auto difference = compare(left[name], right[name], inner)) return difference;
      }
    }
    return std::nullopt;
  }
  if (left.is_list() && right.is_list() && left.items.size() == right.items.size()) {
    for (size_t i = 0; i < left.items.size(); ++i) {
      const std::string inner = fmt::format("{}[{}]", key, i);
      if (auto difference = compare(left.items[i], right.items[i], inner)) return difference;
    }
    return std::nullopt;
  }
  if (left.is_null() && right.is_null()) return std::nullopt;
  if (left.is_scalar() && right.is_scalar() && same_scalar(left, right)) return std::nullopt;
  const auto show = [](const Value& value) { return value.is_null() ? "unset" : to_line(value); };
  return Difference{key, show(left), show(right)};
}

}  // namespace

Value Value::plain(std::string text) {
  return {.kind = Kind::kScalar, .text = std::move(text)};
}

Value Value::string(std::string text) {
  return {.kind = Kind::kScalar, .text = std::move(text), .is_text = true};
}

Value Value::list(std::vector<Value> items) {
  return {.kind = Kind::kList, .items = std::move(items)};
}

Value Value::map() {
  return {.kind = Kind::kMap};
}

const Value& Value::operator[](std::string_view name) const {
  static const Value absent;
  const auto found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? absent : items[static_cast<size_t>(found - names.begin())];
}

Value& Value::entry(const std::string& name) {
  kind = Kind::kMap;
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return items[static_cast<size_t>(found - names.begin())];
  names.push_back(name);
  return items.emplace_back();
}

Value& Value::set(const std::string& name, Value value) {
  entry(name) = std::move(value);
  return *this;
}

Value Value::take(std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return {};
  const auto item = items.begin() + (found - names.begin());
  Value taken = std::move(*item);
  items.erase(item);
  names.erase(found);
  return taken;
}

void Value::fail(std::string_view problem) const {
  throw InputError("{}{}{}{}{}", place, place.empty() ? "" : ": ", key, key.empty() ? "" : ": ",
                   problem);
}

void merge(Value& base, const Value& override) {
  if (!base.is_map() || !override.is_map()) {
    base = override;
    return;
  }
  for (size_t i = 0; i < override.names.size(); ++i) {
    merge(base.entry(override.names[i]), override.items[i]);
  }
}

std::optional<Difference> first_difference(const Value& left, const Value& right) {
  return compare(left, right, "");
}

}  // namespace flotilla::config
