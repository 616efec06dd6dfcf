#include "data/options.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"

namespace flotilla::data {
namespace {

constexpr int64_t kMaxClasses = 65536;

void refuse_repeats(const std::vector<std::string>& names, const config::Value& source) {
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (name.empty()) source.fail("a name is empty; remove it");
    if (!seen.insert(lowercase(name)).second) {
      source.fail(fmt::format("{} is listed twice; keep one", quote(name)));
    }
  }
}

void resolve_label(LabelOptions& label, const config::Value& source) {
  const bool has_words = !label.positive.empty() || !label.negative.empty();
  const int forms =
      (has_words ? 1 : 0) + (label.at_least ? 1 : 0) + (label.classes.empty() ? 0 : 1);
  if (forms > 1) source.fail("give only one of positive and negative, at_least, or classes");
  for (const std::string& word : label.positive) {
    if (std::find(label.negative.begin(), label.negative.end(), word) != label.negative.end()) {
      source.fail(fmt::format("{} is both positive and negative; keep one", quote(word)));
    }
  }
  if (label.classes.size() == 1) {
    const int64_t count = parse_integer(label.classes[0]).value_or(0);
    if (count < 2 || count > kMaxClasses) {
      source["classes"].fail("give the classes' names, or their number from 2 to 65,536");
    }
    label.classes.clear();
    for (int64_t i = 0; i < count; ++i) label.classes.push_back(std::to_string(i));
  }
  refuse_repeats(label.classes, source["classes"]);
}

}  // namespace

void DataOptions::declare(config::Section& section) {
  section
      .choice("format", format, {"auto", "csv", "tsv"},
              "`auto` and `csv` tell the separator from each file's first row. `tsv` means tabs.")
      .not_built(split("parquet orc libsvm libffm multislot jsonl", ' '))
      .keeps_model();
  section.add("train", train, "The training data: a file, a folder, a glob, or a list of them.")
      .per_host();
  section.add("eval", eval, "Data on which the final model is measured.").per_host().keeps_model();
  section
      .add("holdout", holdout,
           "The share of the training rows, chosen by the seed, that is kept back in place of "
           "`eval`.")
      .range(0, 0.99);
  section.add("columns", columns, "The names of all columns, for files without a header.");
  section.add("separator", separator, "One character, or `tab`. Unset: told from the file.")
      .keeps_model();
  section.add("quotes", quotes,
              "Whether `\"` can quote a cell, or is plain text. Unset: it can, but a row is bad if "
              "its quotes seem to swallow other rows.");
  section.add("comment", comment, "Lines that start with this text are skipped.");
  section.add("missing", missing, "Cells that stand for no value, as an empty one does.");
  section.add("dense", dense, "Columns of numbers. A missing one is 0.");
  section.add("sparse", sparse,
              "Columns of categories or ids. The text of a cell is hashed to 64 bits, and a "
              "missing one contributes zeros.");
  section
      .add("id", id, "The column that names a row in [dumps](trainer.md#dumps). Unset: its number.")
      .keeps_model();
  section.add("content", content, "A column whose text follows the id there.").keeps_model();
  section
      .choice("dense_transform", dense_transform, {"log", "none"},
              "`log` is sign(x)·log(1+abs(x)).")
      .not_built({"standardize", "buckets"});
  section.add("max_bad_rows", max_bad_rows, "How many unreadable rows may be skipped.")
      .range(0, 1e15)
      .keeps_model();
  section
      .add("max_bad_fraction", max_bad_fraction,
           "The same as a share of all rows. The larger limit holds.")
      .range(0, 1)
      .keeps_model();
  section
      .add("in_memory", in_memory,
           "Keep parsed training rows for later epochs: 4 bytes a dense cell and 9 a sparse one, "
           "in each worker.")
      .per_host()
      .keeps_model();
  section.reserve("stream", false, "Train without counting the rows first.");

  config::Section& inner = section.section(
      "label",
      "The column to predict; `label: NAME` is short for `label: {column: NAME}`. With no other "
      "key its cells must be 0 or 1, or any number for regression.",
      "column");
  inner.add("column", label.column, "Its name.");
  inner.add("positive", label.positive,
            "Cells that mean 1. With no `negative`, all others mean 0.");
  inner.add("negative", label.negative,
            "Cells that mean 0. With no `positive`, all others mean 1.");
  inner.add("at_least", label.at_least, "Numbers from this one up mean 1, and smaller ones 0.");
  inner.add("classes", label.classes, "The classes' names, or a number n for 0 to n-1.");
}

void DataOptions::resolve(const config::Value& source) {
  if (dense.empty() && sparse.empty()) {
    source.fail("the job has no features; list columns in data.dense or data.sparse");
  }
  if (holdout > 0 && !eval.empty()) source["holdout"].fail("give data.eval or this, not both");
  if (comment && comment->empty()) source["comment"].fail("it is empty; remove it");
  if (separator) {
    if (equal_ignoring_case(*separator, "tab") || *separator == "\\t") separator = "\t";
    if (separator->size() != 1 || separator->find_first_of("\"\r\n") == 0) {
      source["separator"].fail(R"(give one character, such as "," or ";", or the word tab)");
    }
    if (format == Format::kTsv && *separator != "\t") {
      source["separator"].fail("data.format tsv means tabs; remove one of the two");
    }
  }
  resolve_label(label, source["label"]);

  const auto require_column = [&](const std::string& name, const config::Value& where) {
    if (!columns.empty() && !find_name(columns, name)) {
      (where.is_null() ? source["columns"] : where)
          .fail(fmt::format("the column {} is not in data.columns{}", quote(name),
                            suggest(name, columns)));
    }
  };
  refuse_repeats(columns, source["columns"]);
  require_column(label.column, source["label"]);
  if (id) require_column(*id, source["id"]);
  if (content) require_column(*content, source["content"]);
  for (const auto& [key, names] : {std::pair{"dense", &dense}, std::pair{"sparse", &sparse}}) {
    refuse_repeats(*names, source[key]);
    for (const std::string& name : *names) require_column(name, source[key]);
    if (find_name(*names, label.column)) {
      source[key].fail(
          fmt::format("{} is the label, so it cannot be a feature", quote(label.column)));
    }
  }
}

DataOptions DataOptions::untagged() const {
  DataOptions copy = *this;
  copy.id = copy.content = std::nullopt;
  return copy;
}

uint64_t DataOptions::bad_row_limit(uint64_t rows) const {
  return std::max(static_cast<uint64_t>(max_bad_rows),
                  static_cast<uint64_t>(max_bad_fraction * static_cast<double>(rows) + 1e-6));
}

std::optional<size_t> find_name(const std::vector<std::string>& names, std::string_view name) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (equal_ignoring_case(names[i], name)) return i;
  }
  return std::nullopt;
}

}  // namespace flotilla::data
