// Text in other encodings, as UTF-8.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "input/stream.h"

namespace flotilla::input {

// iconv, from one encoding to UTF-8.
class Converter {
 public:
  static bool knows(const std::string& encoding);

  explicit Converter(const std::string& encoding);
  Converter(const Converter&) = delete;
  ~Converter();

  // Converts whole characters for as long as there is room, and shortens both. False if it has come
  // to bytes that are no character.
  bool convert(std::string_view& from, std::span<char>& into);
  // False unless all of it is text.
  bool convert(std::string_view from, std::string& into);

 private:
  void* state_;
};

// Turns UTF-16 and UTF-32 into UTF-8, and returns any other stream as it is. `name` is for errors.
std::unique_ptr<Stream> narrowed(std::unique_ptr<Stream> stream, const std::string& name,
                                 const std::optional<std::string>& encoding);

// The bytes that some UTF-8 took, where a unit has so many.
uint64_t stored_size(std::string_view text, size_t unit_bytes);

// Sets `into` to the text, with each byte that is not UTF-8 taken as Windows-1252.
void mend_utf8(std::string_view text, std::string& into);

}  // namespace flotilla::input
