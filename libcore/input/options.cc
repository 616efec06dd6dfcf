#include "input/options.h"

#include "base/text.h"
#include "input/encoding.h"

namespace flotilla::input {

const std::vector<std::string>& format_names() {
  static const std::vector<std::string> names = split(
      "auto csv tsv jsonl libsvm libffm multislot slot:value value:slot parquet orc idx npy", ' ');
  return names;
}

const std::string& name_of(Format format) {
  return format_names()[static_cast<size_t>(format)];
}

void Options::declare(config::Section& section) {
  section
      .choice("format", format, format_names(),
              "The files' [format](data.md#formats). `auto` tells it from each one's content.")
      .keeps_model();
  section.add("columns", columns, "The names of all columns, for files that do not name them.");
  section.add("separator", separator, "One character, or `tab`. Unset: told from the file.")
      .keeps_model();
  section.add("quotes", quotes,
              "Whether `\"` can quote a cell, or is plain text. Unset: it can, but a row is bad if "
              "its quotes seem to swallow other rows.");
  section.add("comment", comment, "Lines that start with this text are skipped.");
  section.add("skip_lines", skip_lines, "Lines to skip at the start of each text file.")
      .range(0, 1e6);
  section.add("encoding", encoding,
              "As `iconv` names it, such as `gbk`. Unset: UTF-8, UTF-16 or Windows-1252.");
  section.choice("decimal", decimal, {"auto", "point", "comma"},
                 "What stands before a number's fraction. `auto` goes by each file's first rows.");
  section.add(
      "verbatim", verbatim,
      "Take categories byte for byte: `NA` and `null` are then values, and `7.0` is not `7`.");
  section.add("label_file", label_file,
              "For IDX and `.npy`: a part of a file's name, and what the file of its labels has "
              "in its place.");
  section.add("pipe_command", pipe_command,
              "A [shell command](data.md#commands-and-hdfs) whose output stands for each file.");
  section
      .add("list_command", list_command,
           "A shell command that prints the files in the URL `$1`, one a line.")
      .only_with("`pipe_command`", [this] { return pipe_command.has_value(); })
      .keeps_model();

  config::Section& store = section.section("s3", "How paths that start with `s3://` are reached.");
  store
      .add("endpoint", s3.endpoint,
           "The server's URL. Unset: `AWS_ENDPOINT_URL`, or else Amazon's.")
      .per_host()
      .keeps_model();
  store.add("region", s3.region, "Unset: `AWS_REGION`, or else the bucket's own.")
      .per_host()
      .keeps_model();
  store.add("anonymous", s3.anonymous, "Use no credentials, as for a public bucket.")
      .per_host()
      .keeps_model();
  store.add("attempts", s3.attempts, "How often a request is tried.")
      .range(1, 100)
      .per_host()
      .keeps_model();
}

void Options::resolve(const config::Value& source) {
  for (const auto& [key, text] : {std::pair{"comment", &comment},
                                  {"pipe_command", &pipe_command},
                                  {"list_command", &list_command}}) {
    if (*text && (*text)->empty()) source[key].fail("it is empty; remove it");
  }
  if (encoding && !Converter::knows(*encoding))
    source["encoding"].fail("this host does not know it; `iconv --list` has the names");
  if (label_file.size() != 2 || label_file[0].empty() || label_file[0] == label_file[1])
    source["label_file"].fail(
        "give two parts of names, such as [X_, y_] for X_test.npy and y_test.npy");
  if (quotes && format > Format::kTsv)
    source["quotes"].fail("data.format " + name_of(format) + " has none; remove one of the two");
  if (label_file != Options().label_file && format != Format::kAuto && format < Format::kIdx)
    source["label_file"].fail("this is for IDX and .npy; remove it, or data.format");
  if (!separator) return;
  if (equal_ignoring_case(*separator, "tab") || *separator == "\\t") separator = "\t";
  if (find_name({R"(\x01)", R"(\001)", R"(\u0001)", "^A"}, *separator)) separator = "\x01";
  if (separator->size() != 1 || separator->find_first_of("\"\r\n") == 0)
    source["separator"].fail(R"(give one character, such as "," or ";", or the word tab)");
  if (format == Format::kTsv && *separator != "\t")
    source["separator"].fail("data.format tsv means tabs; remove one of the two");
  if (format > Format::kTsv)
    source["separator"].fail("data.format " + name_of(format) + " has none; remove one of the two");
}

std::optional<size_t> find_name(const std::vector<std::string>& names, std::string_view name) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (equal_ignoring_case(names[i], name)) return i;
  }
  return std::nullopt;
}

}  // namespace flotilla::input
