#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace flotilla::config {

// A YAML value that remembers where it was written, so that any later check can point there.
struct Value {
  enum class Kind { kNull, kScalar, kList, kMap };

  static Value plain(std::string text);   // A number or a truth value.
  static Value string(std::string text);  // Text, whatever it looks like.
  static Value list(std::vector<Value> items = {});
  static Value map();

  bool is_null() const { return kind == Kind::kNull; }
  bool is_scalar() const { return kind == Kind::kScalar; }
  bool is_list() const { return kind == Kind::kList; }
  bool is_map() const { return kind == Kind::kMap; }

  // A map's entry, or null if there is none.
  const Value& operator[](std::string_view name) const;
  // A map's entry, which is added if there is none.
  Value& entry(const std::string& name);
  Value& set(const std::string& name, Value value);
  // Removes a map's entry, and returns it.
  Value take(std::string_view name);

  // Throws an InputError that starts with this value's file, line and key.
  [[noreturn]] void fail(std::string_view problem) const;

  Kind kind = Kind::kNull;
  std::string text;                // Of a scalar.
  bool is_text = false;            // Whether a scalar needs quotes if it looks like a number.
  std::vector<Value> items;        // Of a list or a map.
  std::vector<std::string> names;  // Of a map's items.

  std::string place;   // "job.yaml:12"
  std::string key;     // "trainer.epochs"
  std::string folder;  // What a relative path is relative to.
};

// Maps merge; anything else replaces. A null therefore brings back the default.
void merge(Value& base, const Value& override);

struct Difference {
  std::string key;
  std::string left;
  std::string right;
};
std::optional<Difference> first_difference(const Value& left, const Value& right);

}  // namespace flotilla::config
