// How each C++ type of option is read from a Value, written to one, and described.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/value.h"

namespace flotilla::config {

// Column names, in which "C1..C26" stands for a range.
struct Names : std::vector<std::string> {};

// Paths or globs, made absolute from the file that holds them.
struct Paths : std::vector<std::string> {};
// Written as "8GB", "512 MiB", "2g" or a plain number.
struct Bytes {
  uint64_t count = 0;
};
// Such as "s3://bucket". It stays as it is written.
bool is_url(std::string_view path);

void decode(const Value& value, bool& into);
void decode(const Value& value, int64_t& into);
void decode(const Value& value, double& into);
void decode(const Value& value, std::string& into);
void decode(const Value& value, Names& into);
void decode(const Value& value, Paths& into);
void decode(const Value& value, Bytes& into);
void decode(const Value& value, Value& into);

// The names for which the key of a map's `entry` stands.
Names names_in(const std::string& key, const Value& entry);

// A lone value stands for a list of one.
template <class T>
void decode(const Value& value, std::vector<T>& into) {
  into.clear();
  if (!value.is_list()) return decode(value, into.emplace_back());
  for (const Value& item : value.items) decode(item, into.emplace_back());
}

template <class T>
void decode(const Value& value, std::optional<T>& into) {
  decode(value, into.emplace());
}

Value encode(bool value);
Value encode(int64_t value);
Value encode(double value);
Value encode(const std::string& value);
Value encode(Bytes value);
Value encode(const Value& value);

template <class T>
Value encode(const std::vector<T>& values) {
  Value list = Value::list();
  for (const T& value : values) list.items.push_back(encode(value));
  return list;
}

template <class T>
Value encode(const std::optional<T>& value) {
  return value ? encode(*value) : Value();
}

template <class T>
inline constexpr const char* kTypeName = "see below";
template <class T>
inline constexpr const char* kTypeName<std::optional<T>> = kTypeName<T>;
template <>
inline constexpr const char* kTypeName<bool> = "true or false";
template <>
inline constexpr const char* kTypeName<int64_t> = "integer";
template <>
inline constexpr const char* kTypeName<double> = "number";
template <>
inline constexpr const char* kTypeName<std::string> = "text";
template <>
inline constexpr const char* kTypeName<Bytes> = "size";
template <>
inline constexpr const char* kTypeName<Names> = "names";
template <>
inline constexpr const char* kTypeName<Paths> = "paths";
template <>
inline constexpr const char* kTypeName<std::vector<std::string>> = "list of text";
template <>
inline constexpr const char* kTypeName<std::vector<int64_t>> = "list of integers";
template <>
inline constexpr const char* kTypeName<std::vector<double>> = "list of numbers";

}  // namespace flotilla::config
