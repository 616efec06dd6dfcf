#include "config/prototext.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::config {
namespace {

constexpr size_t kMaxPrototextBytes = size_t{64} << 20;  // A TrainerConfig lists every layer.
constexpr int kMaxNesting = 64;

class PrototextParser {
 public:
  PrototextParser(std::string_view text, std::string source)
      : rest_(text), source_(std::move(source)) {}

  // Up to `closer`, which is 0 for the end of the file.
  Value message(char closer, const std::string& key, int depth) {
    if (depth > kMaxNesting) fail("messages are nested too deeply");
    Value map{.kind = Value::Kind::kMap, .place = place(), .key = key};
    while (closer == 0 ? !at_end() : !accept(closer)) {
      if (at_end()) map.fail(fmt::format("the file ends before the '{}' that closes this", closer));
      const std::string name = word("the name of a field");
      add_field(map, name, key.empty() ? name : fmt::format("{}.{}", key, name), depth);
      if (!accept(',')) accept(';');
    }
    return map;
  }

 private:
  std::string place() const { return fmt::format("{}:{}", source_, line_); }
  [[noreturn]] void fail(const std::string& problem) const {
    throw InputError("{}: {}", place(), problem);
  }
  [[noreturn]] void expected(const char* what) const {
    fail(fmt::format("expected {}, not {}", what,
                     rest_.empty() ? "the end of the file"
                                   : quote(rest_.substr(0, rest_.find_first_of("\r\n")))));
  }

  // Skips spaces and comments.
  bool at_end() {
    for (bool in_comment = false; !rest_.empty(); rest_.remove_prefix(1)) {
      const char c = rest_[0];
      const bool ends_line = c == '\n' || (c == '\r' && !rest_.starts_with("\r\n"));
      line_ += ends_line ? 1 : 0;
      in_comment = (in_comment || c == '#') && !ends_line;
      if (!in_comment && std::isspace(static_cast<unsigned char>(c)) == 0) break;
    }
    return rest_.empty();
  }

  bool accept(char c) {
    if (at_end() || rest_[0] != c) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string word(const char* what) {
    at_end();
    const auto end = std::ranges::find_if(rest_, [](unsigned char c) {
      return std::isalnum(c) == 0 &&
             std::string_view("_.+-").find(static_cast<char>(c)) == std::string_view::npos;
    });
    std::string text(rest_.begin(), end);
    if (text.empty()) expected(what);
    rest_.remove_prefix(text.size());
    return text;
  }

  // Bytes beyond ASCII are written in octal.
  char escaped() {
    const size_t digits = std::min({rest_.find_first_not_of("01234567"), rest_.size(), size_t{3}});
    const std::string_view code = rest_.substr(0, std::max<size_t>(digits, 1));
    const size_t known = std::string_view("ntr\\'\"").find(code);
    if (digits == 0 && (code.empty() || known == std::string_view::npos))
      expected("an escape such as \\n or \\303");
    rest_.remove_prefix(code.size());
    return digits > 0 ? static_cast<char>(std::stoi(std::string(code), nullptr, 8))
                      : "\n\t\r\\'\""[known];
  }

  // Neighbouring strings are one.
  std::string strings() {
    std::string text;
    while (!at_end() && (rest_[0] == '"' || rest_[0] == '\'')) {
      const char mark = rest_[0];
      for (rest_.remove_prefix(1); !rest_.starts_with(mark);) {
        if (rest_.empty() || rest_[0] == '\n') fail("a string has no closing quote on its line");
        const char c = rest_[0];
        rest_.remove_prefix(1);
        text += c == '\\' ? escaped() : c;
      }
      rest_.remove_prefix(1);
    }
    return text;
  }

  Value item(const std::string& key, int depth) {
    if (accept('{')) return message('}', key, depth + 1);
    if (accept('<')) return message('>', key, depth + 1);
    Value scalar{.kind = Value::Kind::kScalar, .place = place(), .key = key};
    scalar.is_text = rest_.starts_with('"') || rest_.starts_with('\'');
    scalar.text = scalar.is_text ? strings() : word("a value");
    const std::string_view stem(scalar.text.data(), std::max<size_t>(scalar.text.size(), 1) - 1);
    if (!scalar.is_text && lowercase(scalar.text).ends_with('f') && parse_number(stem))
      scalar.text.pop_back();
    return scalar;
  }

  void add_field(Value& map, const std::string& name, const std::string& key, int depth) {
    if (!accept(':') && !rest_.starts_with('{') && !rest_.starts_with('<'))
      expected("':' or '{' after a field's name");
    Value& field = map.entry(name);
    const bool is_list = accept('[');
    if (field.is_null() && !is_list) {
      field = item(key, depth);
      return;
    }
    if (!field.is_list()) {
      Value list{.kind = Value::Kind::kList, .place = place(), .key = key};
      if (!field.is_null()) list.items.push_back(std::move(field));
      field = std::move(list);
    }
    if (is_list && accept(']')) return;
    do {
      field.items.push_back(item(key, depth));
    } while (is_list && accept(','));
    if (is_list && !accept(']')) expected("',' or ']'");
  }

  std::string_view rest_;
  const std::string source_;
  size_t line_ = 1;
};

}  // namespace

Value load_prototext(const Path& file) {
  const std::string text = read_file(file, kMaxPrototextBytes);
  if (text.find('\0') != std::string::npos)
    throw InputError("{} is binary or UTF-16; give the message as protobuf's text, in UTF-8",
                     file.string());
  return PrototextParser(std::string_view(text).substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0),
                         file)
      .message(0, "", 0);
}

}  // namespace flotilla::config
