#include "draft/draft.h"

#include <algorithm>

#include "base/text.h"
#include "config/yaml.h"
#include "draft/guess.h"
#include "input/outline.h"
#include "roles/job/job.h"

namespace flotilla::draft {
namespace {

using config::Value;

constexpr size_t kCriteoColumns = 40;

std::string word_of(const std::string& text) {
  return config::to_line(Value::string(text));
}

// The keys of `data` that were given or found, and what they add up to.
struct Reading {
  void set(const std::string& key, Value value, std::string reason) {
    keys.set(key, std::move(value));
    reasons[key] = std::move(reason);
    options = {};
    config::Section section;
    options.declare(section);
    section.read(keys);
    options.input::Options::resolve(keys);
  }

  Value keys;
  std::map<std::string, std::string> reasons;
  data::DataOptions options;
};

// Returns the columns that can be asked for by name.
std::vector<std::string> name_columns(const input::Outline& outline, Reading& reading,
                                      Guesses& unnamed) {
  if (!reading.options.columns.empty() && outline.format != input::Format::kParquet &&
      outline.format != input::Format::kOrc)
    return reading.options.columns;
  if (!outline.has_header || outline.format == input::Format::kMultiSlot) {
    const bool is_criteo = outline.names.size() == kCriteoColumns && outline.separator == '\t';
    const std::string range =
        fmt::format("{0}1..{0}{1}", outline.has_header ? "slot" : "column", outline.names.size());
    reading.set("columns", config::encode(split(is_criteo ? "label I1..I13 C1..C26" : range, ' ')),
                is_criteo ? "There is no header, and the rows have Criteo's shape."
                          : "The file does not name them.");
    if (outline.titles > 0)
      reading.set("skip_lines", config::encode(static_cast<int64_t>(outline.titles)),
                  "They are not rows.");
    return reading.options.columns;
  }
  std::vector<std::string> names;
  for (const std::string& name : outline.names) {
    const auto is_same = [&](const std::string& other) { return equal_ignoring_case(name, other); };
    if (name.empty() || name.find("..") != std::string::npos ||
        std::ranges::count_if(outline.names, is_same) > 1) {
      unnamed.all.push_back(
          {.name = name, .reason = "it has no name of its own that a job can use"});
    } else {
      names.push_back(name);
    }
  }
  return names;
}

std::string comment(const std::string& line, const std::string& reason) {
  return reason.empty() ? line + "\n" : fmt::format("{:<40}  # {}\n", line, printable(reason));
}

std::string feature_lines(const Guesses& guesses) {
  std::string dense;
  std::string sparse;
  std::string entries;
  std::string left_out;
  for (const Guess& guess : guesses.all) {
    const std::string line = comment("    - " + word_of(guess.name), guess.reason);
    if (guess.is_dense) dense += line;
    if (guess.is_sparse) sparse += line;
    if (!guess.keys.is_null())
      entries += fmt::format("    {}: {}\n", word_of(guess.name), config::to_line(guess.keys));
    if (!guess.is_dense && !guess.is_sparse)
      left_out += fmt::format("  #   {}: {}\n", quote(guess.name), printable(guess.reason));
  }
  if (dense.empty() && sparse.empty())
    throw InputError("no column beside the label can be a feature; check the file");
  const auto block = [](const char* title, const std::string& lines) {
    return lines.empty() ? "" : title + lines;
  };
  return block("  dense:\n", dense) + block("  sparse:\n", sparse) +
         block("  features:\n", entries) + block("  # Left out:\n", left_out);
}

std::string model_lines(const Survey& found, const Guesses& guesses, const LabelGuess& label,
                        input::Format format) {
  const auto sparse = std::ranges::count(guesses.all, true, &Guess::is_sparse);
  const bool is_small = found.rows < 200'000;
  const bool is_linear = format == input::Format::kLibsvm;
  std::string text =
      "\nmodel:\n" + comment(is_linear    ? "  preset: lr"
                             : sparse > 0 ? "  preset: deepfm"
                                          : "  preset: dnn",
                             "Or lr, fm, dnn, wide_deep, deepfm, or your own layers.");
  if (!is_linear && sparse > 0) text += fmt::format("  embedding_dim: {}\n", is_small ? 8 : 16);
  if (!is_linear) text += is_small ? "  hidden: [64, 32]\n" : "  hidden: [256, 128]\n";
  if (label.is_regression) text += "  loss: regression\n";
  text += fmt::format("\noptimizer: {{type: adam, learning_rate: {}}}\n", is_linear ? 0.02 : 0.001);
  if (sparse > 0)
    text += "parameters:\n  - kind: sparse\n    optimizer: {type: adagrad, learning_rate: 0.05}\n";
  return text + "\ntrainer:\n" +
         comment(is_small ? "  epochs: 3" : "  epochs: 1",
                 is_small ? "" : "Large tables learn their rows by heart in a second.") +
         comment("  lanes: 4", "The most cores or workers that it will use.") +
         (is_small ? "  batch_size: 64\n" : "  batch_size: 256\n");
}

}  // namespace

std::string draft_job(const DraftOptions& options) {
  const Value given = roles::JobArguments{.assignments = options.assignments}.load();
  for (const std::string& section : given.names) {
    if (section != "data")
      given[section].fail("only keys of data apply here; edit the job for the rest");
  }
  Reading reading{given["data"]};
  for (const char* key : {"label", "labels", "dense", "sparse", "features", "eval", "holdout"}) {
    if (!reading.keys[key].is_null())
      reading.keys[key].fail("this is what `worker init` works out; use --label, or edit the job");
  }
  config::Paths paths;
  for (const std::string& path : options.paths)
    paths.push_back(config::is_url(path) ? path : std::filesystem::absolute(path).string());
  reading.set("train", paths.size() == 1 ? Value::string(paths[0]) : config::encode(paths), "");

  Pulse pulse;
  const input::Patience patience{pulse};
  const std::vector<input::FileInfo> files =
      input::find_files(reading.options.train, "", reading.options, patience);
  if (std::ranges::count(files, input::FileInfo::Kind::kPipe, &input::FileInfo::kind) > 0)
    throw InputError("a pipe cannot be read twice; save some of its rows to a file");
  for (const input::FileInfo& file : files) {
    if (std::error_code error; std::filesystem::equivalent(file.path, "/proc/self/fd/1", error))
      throw InputError("{} would be read as data; write the job to another folder", file.path);
  }
  input::Outline outline;
  for (size_t i = 0; i < files.size() && outline.names.empty(); ++i)
    outline = input::outline_of(files[i], reading.options, patience);
  if (outline.names.empty())
    throw InputError("{} holds no rows that can be read; check it, or give --set data.format=...",
                     paths[0]);
  reading.set("format", Value::string(input::name_of(outline.format)), "Told from the content.");

  Guesses unnamed;
  std::vector<std::string> names = name_columns(outline, reading, unnamed);
  for (const auto& [name, value] : input::partitions_in(files[0].path)) {
    if (!data::find_name(names, name)) names.push_back(name);
  }
  const bool has_label_file =
      outline.format >= input::Format::kIdx && reading.options.columns.empty();
  if (has_label_file) names.emplace_back("label");
  const Survey found = survey(files, reading.options, names,
                              std::vector<std::string>(has_label_file ? 1 : 0, "label"), patience);
  if (4 * found.bad_rows >= found.sampled_rows)
    throw InputError("{}", found.bad_rows > 0 ? found.first_bad_row : paths[0] + " holds no rows");

  const LabelGuess label = guess_label(found, options.label);
  Guesses guesses = guess_features(found, label, outline.format);
  guesses.all.insert(guesses.all.end(), unnamed.all.begin(), unnamed.all.end());
  reading.set("holdout", config::encode(0.1),
              "The share of the rows on which the model is measured.");
  if (!guesses.time_format.value_or("").empty())
    reading.set("time_format", Value::string(*guesses.time_format), "");
  if (guesses.has_question_marks)
    reading.set("missing", config::encode(std::vector<std::string>{"?"}),
                "It stands among numbers.");
  if (const auto ids = 4 * static_cast<int64_t>(found.most_items); ids > reading.options.max_ids)
    reading.set("max_ids", config::encode(std::min<int64_t>(ids, 1 << 20)),
                "Some rows have long lists.");
  if (const uint64_t bad = found.sampled_rows - label.good_rows; bad > 0) {
    reading.set("max_bad_fraction",
                config::encode(std::min(1.0, std::ceil(200.0 * bad / found.sampled_rows) / 100)),
                fmt::format("{} of the sample cannot be read or lack the label. {}", bad,
                            found.first_bad_row));
  }

  std::string text = fmt::format(
      "# From {} of {}{} in {}. Check the label first; `worker preview` shows how rows are "
      "read.\ndata:\n",
      with_commas(found.sampled_rows), found.has_more_rows ? "the first " : "",
      counted(found.rows, "row"), counted(files.size(), "file"));
  for (const std::string& key : reading.keys.names)
    text += comment(fmt::format("  {}: {}", key, config::to_line(reading.keys[key])),
                    reading.reasons[key]);
  text += fmt::format(
      "  # {}.\n  label: {}\n", printable(label.reason),
      config::to_line(label.keys.names.size() == 1 ? label.keys["column"] : label.keys));
  return text + feature_lines(guesses) + model_lines(found, guesses, label, outline.format);
}

}  // namespace flotilla::draft
