// The keys of `data` that say how files are read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/section.h"

namespace flotilla::input {

enum class Format {
  kAuto,
  kCsv,
  kTsv,
  kJsonLines,
  kLibsvm,
  kLibffm,
  kMultiSlot,
  kSlotValue,
  kValueSlot,
  kParquet,
  kOrc,
  kIdx,
  kNpy
};
const std::vector<std::string>& format_names();
const std::string& name_of(Format format);

// What a file's numbers have before their fractions. The last is for a file with semicolons that
// shows neither.
enum class Decimal { kUnknown, kPoint, kComma, kLikelyComma };

struct S3Options {
  std::optional<std::string> endpoint;
  std::optional<std::string> region;
  bool anonymous = false;
  int64_t attempts = 8;
};

struct Options {
  void declare(config::Section& section);
  // `source` is the section as it was written.
  void resolve(const config::Value& source);

  Format format = Format::kAuto;
  config::Names columns;
  std::optional<std::string> separator;
  std::optional<bool> quotes;
  std::optional<std::string> comment;
  int64_t skip_lines = 0;
  std::optional<std::string> encoding;
  Decimal decimal = Decimal::kUnknown;
  bool verbatim = false;
  std::vector<std::string> label_file{"images-idx3", "labels-idx1"};
  std::optional<std::string> pipe_command;
  std::optional<std::string> list_command;
  S3Options s3;
};

// Where `name` is among `names`, in any letter case.
std::optional<size_t> find_name(const std::vector<std::string>& names, std::string_view name);

}  // namespace flotilla::input
