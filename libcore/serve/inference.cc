#include "serve/inference.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <cmath>
#include <cstring>

#include "base/text.h"

namespace flotilla::serve {
namespace {

namespace json = simdjson::ondemand;
using input::Cell;

constexpr const char* kOutput = "scores";
constexpr const char* kHeaderLength = "inference-header-content-length";

template <class Number>
Cell binary_cell(std::string_view bytes) {
  Number number{};
  std::memcpy(&number, bytes.data(), sizeof number);
  if constexpr (std::is_floating_point_v<Number>) {
    return Cell::of_number(sizeof number == 4 ? Cell::Kind::kFloat : Cell::Kind::kDouble, number);
  } else {
    return std::is_signed_v<Number> ? Cell::of_signed(number) : Cell::of_unsigned(number);
  }
}

// What the JSON of a tensor holds, as bits.
enum Token : uint8_t { kText = 1, kWhole = 2, kFraction = 4, kTruth = 8 };

struct Datatype {
  std::string_view name;
  unsigned tokens;
  size_t bytes;  // 0 for text, each value of which starts with its length.
  Cell (*cell)(std::string_view bytes);
};

template <class Number>
constexpr Datatype numeric(std::string_view name) {
  return {name, std::is_floating_point_v<Number> ? kWhole | kFraction : kWhole, sizeof(Number),
          binary_cell<Number>};
}

constexpr std::array kDatatypes{
    Datatype{"BYTES", kText, 0, [](std::string_view text) { return Cell::of_text(trim(text)); }},
    Datatype{"BOOL", kTruth, 1,
             [](std::string_view bit) { return Cell::of_text(bit[0] != 0 ? "true" : "false"); }},
    numeric<float>("FP32"),
    numeric<double>("FP64"),
    numeric<int8_t>("INT8"),
    numeric<int16_t>("INT16"),
    numeric<int32_t>("INT32"),
    numeric<int64_t>("INT64"),
    numeric<uint8_t>("UINT8"),
    numeric<uint16_t>("UINT16"),
    numeric<uint32_t>("UINT32"),
    numeric<uint64_t>("UINT64")};

}  // namespace

// An entry of `inputs`, whose keys come in any order.
struct Entry {
  [[noreturn]] void refuse(std::string_view problem) const {
    throw InputError("the feature {}: {}", quote(name), problem);
  }

  std::string_view name;
  std::string_view datatype;
  std::vector<uint64_t> shape;
  std::optional<uint64_t> binary_bytes;
  unsigned tokens = 0;
  bool has_data = false;
};

namespace {

void read_binary(const Entry& entry, const Datatype& type, std::string_view bytes,
                 std::vector<Cell>& cells) {
  const auto take = [&](size_t count) {
    if (count > bytes.size()) entry.refuse("its binary data ends within a value");
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  while (!bytes.empty()) {
    const size_t size = type.bytes > 0 ? type.bytes : binary_cell<uint32_t>(take(4)).as.bits;
    cells.push_back(type.cell(take(size)));
  }
}

// With several values for each row, those are a list.
void fold(const Entry& entry, Column& column) {
  const uint64_t rows = entry.shape.empty() ? 1 : entry.shape[0];
  double count = 1;
  for (const uint64_t size : entry.shape) count *= static_cast<double>(size);
  if (count != static_cast<double>(column.cells.size()))
    entry.refuse(fmt::format("its shape is [{}], but it has {}", fmt::join(entry.shape, ", "),
                             counted(column.cells.size(), "value")));
  if (rows == column.cells.size()) return;
  if (count == 0) entry.refuse("its rows have no value; give each an empty one");
  const size_t width = column.cells.size() / rows;
  column.items.swap(column.cells);
  column.cells.clear();
  for (size_t row = 0; row < rows; ++row)
    column.cells.push_back(Cell::of_list(std::span(column.items).subspan(row * width, width)));
}

}  // namespace

class RequestReader::Parser {
 public:
  std::span<const Column> read(net::HttpRequest& request, const Batcher& batcher, Wishes& wishes) {
    if (const std::string coding = request.field("content-encoding");
        !coding.empty() && coding != "identity")
      throw InputError("the body is packed with {}; send it as it is", quote(coding));
    has_comma_ = batcher.model().job().data.decimal == input::Decimal::kComma;
    const size_t size = request.body.size();
    const std::string stated = request.field(kHeaderLength);
    const int64_t length =
        stated.empty() ? std::ssize(request.body) : parse_integer(stated).value_or(-1);
    if (length < 0 || std::cmp_greater(length, size))
      throw InputError("Inference-Header-Content-Length is {}, and the body has {}", quote(stated),
                       counted(size, "byte"));
    request.body.append(simdjson::SIMDJSON_PADDING, ' ');
    binary_ = std::string_view(request.body).substr(0, size).substr(static_cast<size_t>(length));
    if (std::exchange(last_size_, size) > kUsualBytes || count_ > kUsualInputs) columns_.clear();
    count_ = 0;
    try {
      json::document document =
          parser_.iterate(request.body.data(), static_cast<size_t>(length), request.body.size());
      take_request(document.get_object(), batcher, wishes);
      if (document.current_location().error() != simdjson::OUT_OF_BOUNDS)
        throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
    } catch (const simdjson::simdjson_error& error) {
      const std::string_view name = std::exchange(entry_.name, {});
      throw InputError(
          R"({} is not JSON of the form {{"inputs": [{{"name", "shape", "datatype", "data"}}]}}: {})",
          name.empty() ? "the request" : "the feature " + quote(name), error.what());
    }
    if (count_ == 0)
      throw InputError(
          R"(the request has no inputs; send {{"inputs": [{{"name", "shape", "datatype", "data"}}]}})");
    if (!binary_.empty())
      throw InputError("the body ends in {} that no binary_data_size accounts for",
                       counted(binary_.size(), "byte"));
    return std::span(columns_).first(count_);
  }

 private:
  static constexpr size_t kMostDepth = 8;
  static constexpr size_t kMostInputs = 1 << 16;
  static constexpr size_t kUsualInputs = 1 << 10;
  static constexpr size_t kUsualBytes = 1 << 18;

  template <class Take>
  static void take_parameter(json::value parameters, std::string_view key, const Take& take) {
    if (parameters.is_null()) return;
    for (json::field field : parameters.get_object()) {
      if (field.unescaped_key().value() == key) take(field.value());
    }
  }

  void take_request(json::object request, const Batcher& batcher, Wishes& wishes) {
    std::optional<bool> is_binary;
    entry_.name = {};
    for (json::field field : request) {
      const std::string_view key = field.unescaped_key();
      json::value value = field.value();
      if (value.is_null()) continue;
      if (key == "id") {
        const std::string_view token = trim(value.raw_json_token());
        value.get_string().value();
        wishes.id = token;
      } else if (key == "parameters") {
        take_parameter(value, "binary_data_output",
                       [&](json::value wish) { wishes.is_binary = wish.get_bool(); });
      } else if (key == "inputs") {
        for (json::object each : value.get_array()) take_input(each, batcher);
      } else if (key == "outputs") {
        for (json::object each : value.get_array()) take_output(each, is_binary);
      }
    }
    wishes.is_binary = is_binary.value_or(wishes.is_binary);
  }

  static void take_wishes(json::value parameters, std::optional<bool>& is_binary) {
    if (parameters.is_null()) return;
    for (json::field field : parameters.get_object()) {
      const std::string_view key = field.unescaped_key();
      if (key == "binary_data") is_binary = field.value().get_bool().value();
      if (key == "classification" || key == "shared_memory_region")
        throw InputError("an output's parameter {} is not supported; leave it out", quote(key));
    }
  }

  static void take_output(json::object output, std::optional<bool>& is_binary) {
    for (json::field field : output) {
      const std::string_view key = field.unescaped_key();
      if (key == "parameters") take_wishes(field.value(), is_binary);
      if (key != "name") continue;
      if (const std::string_view name = field.value().get_string(); name != kOutput)
        throw InputError("there is no output {}; ask for '{}'", quote(name), kOutput);
    }
  }

  void take_input(json::object input, const Batcher& batcher) {
    if (count_ == kMostInputs) throw InputError("there are over {} inputs", kMostInputs);
    if (count_ == columns_.size()) columns_.emplace_back();
    Column& column = columns_[count_++];
    column.cells.clear();
    entry_ = {};
    bool has_shape = false;
    for (json::field field : input) {
      const std::string_view key = field.unescaped_key();
      json::value value = field.value();
      if (key == "name") {
        entry_.name = value.get_string();
      } else if (key == "datatype") {
        entry_.datatype = value.get_string();
      } else if (key == "shape") {
        has_shape = true;
        for (auto size : value.get_array()) {
          if (size.get(entry_.shape.emplace_back()) != simdjson::SUCCESS)
            entry_.refuse("its shape must be whole numbers, with the count of rows first");
        }
      } else if (key == "parameters") {
        take_parameter(value, "binary_data_size",
                       [&](json::value size) { entry_.binary_bytes = size.get_uint64().value(); });
      } else if (key == "data") {
        entry_.has_data = true;
        take_values(value, column.cells, 0);
      }
    }
    if (entry_.name.empty()) throw InputError("input number {} has no name", count_);
    if (!has_shape) entry_.refuse("it has no shape");
    column.name = entry_.name;
    finish_input(column, batcher);
    entry_.name = {};
  }

  // Numbers keep their text, as in a file, so that an id may have any length. Only a fraction does
  // not, where its point would be taken for a mark between thousands.
  void take_values(json::value value, std::vector<Cell>& cells, size_t depth) {
    const std::string_view token = trim(value.raw_json_token());
    if (token.starts_with('"')) {
      entry_.tokens |= kText;
      cells.push_back(Cell::of_text(trim(value.get_string().value())));
    } else if (token.starts_with('[') && depth < kMostDepth) {
      for (json::value item : value.get_array()) take_values(item, cells, depth + 1);
    } else if (token == "null" || token == "NaN") {
      cells.emplace_back();
    } else {
      const bool is_truth = token == "true" || token == "false";
      const std::optional<double> number = parse_number(token);
      if (!is_truth && !number && !is_infinite(token))
        throw simdjson::simdjson_error(simdjson::TAPE_ERROR);
      const bool is_whole = token.find_first_not_of("-0123456789") == std::string_view::npos;
      entry_.tokens |= is_truth ? kTruth : is_whole ? kWhole : kFraction;
      cells.push_back(number && !is_whole && has_comma_
                          ? Cell::of_number(Cell::Kind::kDouble, *number)
                          : Cell::of_text(token));
    }
  }

  void finish_input(Column& column, const Batcher& batcher) {
    if (entry_.has_data == entry_.binary_bytes.has_value())
      entry_.refuse("give it either `data` or the parameter binary_data_size");
    if (entry_.binary_bytes > binary_.size()) entry_.refuse("its binary data is cut short");
    const std::string_view bytes = binary_.substr(0, entry_.binary_bytes.value_or(0));
    binary_.remove_prefix(bytes.size());
    const std::optional<size_t> number = batcher.find_input(entry_.name);
    if (!number) {
      column = {};
      return;
    }
    const auto* type = std::ranges::find(kDatatypes, entry_.datatype, &Datatype::name);
    if (type == kDatatypes.end())
      entry_.refuse(
          fmt::format("its datatype is {}; use BYTES, BOOL, FP32, FP64, INT64 or the like",
                      quote(entry_.datatype)));
    if (const unsigned odd = entry_.tokens & ~type->tokens; odd != 0)
      entry_.refuse(fmt::format("its datatype is {}, but its data holds {}", type->name,
                                (odd & kText) != 0    ? "text"
                                : (odd & kTruth) != 0 ? "true or false"
                                : (odd & kWhole) != 0 ? "numbers"
                                                      : "fractions"));
    const Input& wanted = batcher.inputs()[*number];
    if (type->name == "FP32" && (wanted.is_category || wanted.is_time))
      entry_.refuse(fmt::format("it is a {}, which FP32 cannot hold exactly; send BYTES or INT64",
                                wanted.is_category ? "category" : "time"));
    read_binary(entry_, *type, bytes, column.cells);
    fold(entry_, column);
  }

  json::parser parser_;
  std::vector<Column> columns_;  // They keep their memory, unless the request was unusual.
  size_t last_size_ = 0;
  size_t count_ = 0;
  Entry entry_;
  bool has_comma_ = false;   // The model's text.
  std::string_view binary_;  // What is left of it.
};

RequestReader::RequestReader() : parser_(std::make_unique<Parser>()) {}
RequestReader::~RequestReader() = default;

std::span<const Column> RequestReader::read(net::HttpRequest& request, const Batcher& batcher,
                                            Wishes& wishes) {
  return parser_->read(request, batcher, wishes);
}

net::HttpReply scores_reply(const std::string& name, const Batcher& batcher, const Wishes& wishes,
                            std::span<const float> scores) {
  const size_t width = batcher.scores_per_row();
  net::HttpReply reply = net::json_reply(fmt::format(
      R"({{"model_name":{},"model_version":{},{}"outputs":[{{"name":"{}","datatype":"FP32",)"
      R"("shape":[{},{}],)",
      double_quoted(name), double_quoted(batcher.model().manifest().version()),
      wishes.id ? "\"id\":" + *wishes.id + "," : "", kOutput, scores.size() / width, width));
  std::string& body = reply.body;
  if (wishes.is_binary) {
    body += fmt::format(R"("parameters":{{"binary_data_size":{}}}}}]}})", scores.size_bytes());
    reply.type = "application/octet-stream";
    reply.fields = fmt::format("Inference-Header-Content-Length: {}\r\n", body.size());
    body.append(reinterpret_cast<const char*>(scores.data()), scores.size_bytes());
    return reply;
  }
  body += "\"data\":[";
  for (const float& score : scores) {
    if (&score != scores.data()) body += ',';
    std::isfinite(score) ? void(fmt::format_to(std::back_inserter(body), "{}", score))
                         : void(body += "null");
  }
  body += "]}]}";
  return reply;
}

std::string describe_model(const Batcher& batcher) {
  std::vector<std::string> inputs;
  inputs.reserve(batcher.inputs().size());
  for (const Input& each : batcher.inputs()) {
    inputs.push_back(
        fmt::format(R"({{"name":{},"datatype":"{}","shape":[-1{}]}})", double_quoted(each.name),
                    each.is_category || each.is_time || each.weighs_list ? "BYTES" : "FP64",
                    each.width > 1 ? fmt::format(",{}", each.width) : ""));
  }
  return fmt::format(R"("versions":[{}],"platform":"flotilla","inputs":[{}],)"
                     R"("outputs":[{{"name":"{}","datatype":"FP32","shape":[-1,{}]}}])",
                     double_quoted(batcher.model().manifest().version()), join(inputs, ","),
                     kOutput, batcher.scores_per_row());
}

net::HttpReply model_reply(const std::string& name, const std::string& description) {
  return net::json_reply(fmt::format(R"({{"name":{},{}}})", double_quoted(name), description));
}

net::HttpReply server_reply() {
  return net::json_reply(R"({"name":"flotilla","version":")" FLOTILLA_VERSION
                         R"(","extensions":["binary_tensor_data"]})");
}

}  // namespace flotilla::serve
