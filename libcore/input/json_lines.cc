// An object on each line, through simdjson. Numbers keep their text, so ids may have any length.
#include <simdjson.h>

#include "base/text.h"
#include "input/formats.h"

namespace flotilla::input {
namespace {

namespace json = simdjson::ondemand;

class JsonTable final : public KeyedTable {
 public:
  using KeyedTable::KeyedTable;

 private:
  static constexpr size_t kMostDepth = 32;

  void take_apart(std::string_view line) override {
    if (line.starts_with("[{") || line == "[" || line == "{") {
      throw InputError(
          "{}: this JSON is not one object on each line; write it so, as `jq -c '.[]'` does for a "
          "list",
          where());
    }
    line_.assign(line).append(simdjson::SIMDJSON_PADDING, ' ');
    name_.clear();
    try {
      json::document document = parser_.iterate(line_.data(), line.size(), line_.size());
      take_object(document.get_object(), 0);
      if (document.current_location().error() != simdjson::OUT_OF_BOUNDS)
        throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
    } catch (const simdjson::simdjson_error& error) {
      throw bad_row(name_.empty() ? "the line" : "column " + quote(name_),
                    fmt::format("this is not a JSON object ({}); correct it", error.what()));
    }
  }

  // A key within a key is the column "outer.inner".
  void take_object(json::object object, size_t depth) {
    const size_t outer = name_.size();
    for (json::field field : object) {
      name_.append(depth > 0 ? "." : "").append(trim(field.unescaped_key().value()));
      json::value value = field.value();
      const bool is_object = value.raw_json_token().starts_with('{');
      if (const auto column = is_object ? query.find(name_) : want(name_)) {
        values[*column].clear();
        if (is_object) want(name_);
        take_value(value, *column, depth);
      } else if (is_object && depth < kMostDepth) {
        take_object(value.get_object(), depth + 1);
      }
      name_.resize(outer);
    }
  }

  // Lists within lists are one list, and an object gives ids with their weights.
  void take_value(json::value value, size_t column, size_t depth) {
    const std::string_view token = trim(value.raw_json_token());
    if (depth == kMostDepth) throw simdjson::simdjson_error(simdjson::DEPTH_ERROR);
    if (token.starts_with('[')) {
      for (json::value item : value.get_array()) {
        if (item.raw_json_token().starts_with('{')) refuse_objects();
        take_value(item, column, depth + 1);
      }
    } else if (token.starts_with('{')) {
      for (json::field field : value.get_object()) {
        Cell cell = Cell::of_text(trim(field.unescaped_key().value()));
        double weight = 0;
        if (field.value().get_double().get(weight) != simdjson::SUCCESS) refuse_objects();
        cell.weight = static_cast<float>(weight);
        give(column, cell);
      }
    } else if (token.starts_with('"')) {
      give(column, Cell::of_text(trim(value.get_string().value())));
    } else if (token == "null" || token == "NaN") {
      give(column, {});
    } else if (token == "true" || token == "false" || parse_number(token) || is_infinite(token)) {
      give(column, Cell::of_text(token));
    } else {
      throw simdjson::simdjson_error(simdjson::TAPE_ERROR);
    }
  }

  [[noreturn]] void refuse_objects() const {
    throw bad_row("column " + quote(name_),
                  "it holds objects; give it values, a list of them, or {id: weight}");
  }

  json::parser parser_;
  std::string line_;
  std::string name_;
};

}  // namespace

std::unique_ptr<KeyedTable> open_json_lines(const Opening& opening,
                                            std::unique_ptr<RecordScanner> records) {
  return std::make_unique<JsonTable>(opening, std::move(records));
}

}  // namespace flotilla::input
