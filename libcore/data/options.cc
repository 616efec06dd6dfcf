#include "data/options.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace flotilla::data {
namespace {

using config::Value;

constexpr int64_t kDefaultQuantiles = 16;

void resolve_tasks(DataOptions& options, const Value& source) {
  options.label.resolve(source["label"]);
  options.tasks = {options.label};
  if (options.labels.is_null()) return;
  const LabelOptions& lone = options.label;
  if (lone.column != LabelOptions().column || lone.has_words() || lone.at_least ||
      !lone.classes.empty())
    source["labels"].fail("data.label is set too; make it an entry of this list");
  if (!options.labels.is_list() || options.labels.items.empty())
    options.labels.fail("expected a list, such as [click, buy]");
  options.tasks.clear();
  Value written = Value::list();
  std::vector<std::string> names;
  for (const Value& entry : options.labels.items) {
    LabelOptions& task = options.tasks.emplace_back();
    config::Section section;
    task.declare_task(section);
    section.read(entry.is_scalar() ? Value::map().set("column", entry) : entry);
    task.resolve(entry);
    names.push_back(task.name.value_or(task.column));
    written.items.push_back(section.write());
  }
  refuse_repeats(names, source["labels"]);
  options.labels = std::move(written);
}

void resolve_features(DataOptions& options) {
  const Value all = options.features;
  if (!all.is_null() && !all.is_map())
    all.fail("expected names and their keys, such as {genres: {separator: \"|\"}}");
  // A later key adds to an earlier one that names the same feature.
  std::map<std::string, Value> entries;
  std::vector<std::string> used = options.sparse;
  for (const std::string& key : all.names) {
    config::Names names = config::names_in(key, all[key]);
    for (const std::string& name : names) {
      const auto [entry, is_new] = entries.emplace(lowercase(name), all[key]);
      if (!is_new) config::merge(entry->second, all[key]);
    }
    if (all[key]["cross"].is_null()) continue;
    config::decode(all[key]["cross"], names);
    used.insert(used.end(), names.begin(), names.end());
  }
  options.described.clear();
  for (const auto& [name, entry] : entries) {
    const std::optional<size_t> as_dense = find_name(options.dense, name);
    const std::optional<size_t> as_sparse = find_name(used, name);
    if (!as_dense && !as_sparse) {
      used.insert(used.end(), options.dense.begin(), options.dense.end());
      entry.fail(fmt::format("{} is in neither data.dense nor data.sparse{}", quote(name),
                             suggest(name, used)));
    }
    options.described[name] = Feature::read(as_dense ? options.dense[*as_dense] : used[*as_sparse],
                                            entry, as_dense.has_value(), as_sparse.has_value());
    if (as_dense && as_sparse >= options.sparse.size() && options.described[name].has_buckets())
      entry.fail(
          "its buckets cannot be both dense and in a cross; give the cross a feature of its own, "
          "with `column`");
  }
  for (const std::string& name : options.dense) {
    Feature feature = options.feature(name);
    const bool is_fitted = options.dense_transform >= Transform::kStandardize;
    if (feature.transform == Transform::kDefault && is_fitted)
      feature.transform = options.dense_transform;
    if (feature.transform == Transform::kBuckets && !feature.has_buckets())
      feature.quantiles = kDefaultQuantiles;
    if (feature.transform != Transform::kDefault)
      options.described[lowercase(name)] = std::move(feature);
  }
  for (const auto& [name, feature] : options.described) {
    for (const std::string& part : feature.cross) {
      if (!options.feature(part).cross.empty())
        entries[name]["cross"].fail(quote(part) + " is a cross itself; list its parts here");
    }
  }
  options.write_features();
}

void check_holdout(const DataOptions& options, const Value& source) {
  if (options.holds_out() && !options.eval.empty())
    source[options.holdout > 0 ? "holdout" : "holdout_from"].fail(
        "give data.eval or this, not both");
  if (options.holdout_from && options.holdout > 0)
    source["holdout_from"].fail("give data.holdout or this, not both");
  if (options.holdout_from && !options.holdout_by)
    source["holdout_from"].fail("name the column of times in data.holdout_by");
  if (options.holdout_by && !options.holds_out())
    source["holdout_by"].fail(
        "say which rows to keep back, with data.holdout or data.holdout_from");
  if (options.holdout_from && !read_cut(*options.holdout_from, options.time_format))
    source["holdout_from"].fail(quote(*options.holdout_from) +
                                " is no time; write it as 2024-01-31 or 2024-01-31 08:30");
  const auto is_timed = [](const auto& each) { return each.second.time != TimePart::kNone; };
  if (options.time_format && !options.holdout_by &&
      std::ranges::none_of(options.described, is_timed))
    source["time_format"].fail(
        "no feature has `time`, and data.holdout_by is not set; remove this");
}

void check_columns(const DataOptions& options, const Value& source) {
  const auto require = [&](const std::optional<std::string>& name, const Value& where) {
    // A folder such as day=7 gives its files a column.
    const auto has_it = [&](const std::string& path) {
      return path.find('=') != std::string::npos;
    };
    if (!name || options.columns.empty() || find_name(options.columns, *name) ||
        options.train.empty() || std::ranges::any_of(options.train, has_it) ||
        options.format >= input::Format::kIdx)
      return;
    (where.is_null() ? source["columns"] : where)
        .fail(fmt::format("the column {} is not in data.columns{}", quote(*name),
                          suggest(*name, options.columns)));
  };
  refuse_repeats(options.columns, source["columns"]);
  for (const LabelOptions& task : options.tasks) {
    if (!task.is_implicit())
      require(task.column, source[options.labels.is_null() ? "label" : "labels"]);
  }
  require(options.id, source["id"]);
  require(options.content, source["content"]);
  require(options.weight, source["weight"]);
  for (const auto& [key, names] :
       {std::pair{"dense", &options.dense}, std::pair{"sparse", &options.sparse}}) {
    refuse_repeats(*names, source[key]);
    for (const std::string& name : *names) {
      const Feature feature = options.feature(name);
      for (const std::string& part :
           feature.cross.empty() ? config::Names{{name}} : feature.cross) {
        const std::string column = options.feature(part).column.value_or(part);
        require(column, source[key]);
        const auto is_it = [&](const LabelOptions& task) {
          return equal_ignoring_case(task.column, column);
        };
        if (std::ranges::any_of(options.tasks, is_it))
          source[key].fail(
              fmt::format("{} is the label, so it cannot be a feature", quote(column)));
      }
    }
  }
}

}  // namespace

void DataOptions::declare(config::Section& section) {
  section
      .add("train", train,
           "The training data: a file, a folder, a glob, an `s3://` URL, or a list of them.")
      .per_host();
  section.add("eval", eval, "Data on which the model is measured.").per_host().keeps_model();
  section
      .add("holdout", holdout,
           "The share of the training rows that is kept back in place of `eval`: chosen by the "
           "seed, or with `holdout_by` the latest.")
      .range(0, 0.99);
  section.add("holdout_by", holdout_by,
              "A column of times or numbers, by which rows are kept back.");
  section.add("holdout_from", holdout_from,
              "In place of `holdout`: rows from this time on are kept back.");
  input::Options::declare(section);
  section.add(
      "missing", missing,
      "Cells that stand for no value, as an empty one and [the usual words](data.md#values) do.");
  section.add("dense", dense, "Features that are numbers. A missing one is 0.");
  section.add("sparse", sparse,
              "Features that are categories or ids. The text of a cell is hashed to 64 bits, and a "
              "missing one contributes zeros.");
  section.add("features", features,
              "[How they are made](#features), by name. Any other is the column of its name.");
  section.add("time_format", time_format,
              "As `strptime` has it, such as `%y%m%d%H`. Unset: ISO 8601 or Unix time.");
  section.add("max_ids", max_ids, "The most ids in all the lists of one row.")
      .range(1, 1 << 20)
      .keeps_model();
  section.add("labels", labels, "[Several labels](#labels), in place of `label`.");
  section.add("weight", weight, "A column with each row's weight in the loss and the metrics.");
  section
      .add("keep_negatives", keep_negatives,
           "The share of the training rows with label 0 that is used. Scores are corrected for it.")
      .range(1e-6, 1);
  section
      .add("id", id, "The column that names a row in [dumps](trainer.md#dumps). Unset: its number.")
      .keeps_model();
  section.add("content", content, "A column whose text follows the id there.").keeps_model();
  section.choice("dense_transform", dense_transform, {"log", "none", "standardize", "buckets"},
                 "`log` is sign(x)·log(1+abs(x)). `buckets` is one-hot in 16 quantiles.");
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
  section.add(
      "stream", stream,
      "[Train without counting](data.md#streaming) the rows first. Lanes take whole files.");
  section.add("local", local,
              "Each worker trains on [the files of its own disk](data.md#local-data).");
  label.declare(section.section(
      "label",
      "The column to predict; `label: NAME` is short for `label: {column: NAME}`. With no other "
      "key its cells must be 0 and 1, -1 and 1, or false and true, or any number for regression.",
      "column"));
}

void DataOptions::resolve(const Value& source) {
  if (dense.empty() && sparse.empty() && format == input::Format::kLibsvm)
    sparse.emplace_back("features");
  if (dense.empty() && sparse.empty())
    source.fail("the job has no features; list columns in data.dense or data.sparse");
  input::Options::resolve(source);
  resolve_tasks(*this, source);
  resolve_features(*this);
  check_holdout(*this, source);
  check_columns(*this, source);
}

Feature DataOptions::feature(const std::string& name) const {
  const auto found = described.find(lowercase(name));
  return found != described.end() ? found->second : Feature{name};
}

void DataOptions::write_features() {
  features = {};
  for (const auto& [key, own] : described) {
    if (Value keys = own.write(); !keys.names.empty()) features.set(own.name, std::move(keys));
  }
}

size_t DataOptions::dense_width() const {
  size_t width = 0;
  for (const std::string& name : dense) width += feature(name).floats();
  return width;
}

std::vector<std::string> DataOptions::sparse_cells() const {
  std::vector<std::string> cells;
  for (const std::string& name : sparse) cells.insert(cells.end(), feature(name).cells(), name);
  return cells;
}

uint64_t DataOptions::bad_row_limit(uint64_t rows) const {
  return std::max(static_cast<uint64_t>(max_bad_rows),
                  static_cast<uint64_t>(max_bad_fraction * static_cast<double>(rows) + 1e-6));
}

std::string entry_reference() {
  Feature feature;
  LabelOptions label;
  config::Section features;
  config::Section labels;
  feature.declare(features);
  label.declare_task(labels);
  return fmt::format(
      "## Features\n\nThe keys of one entry of `data.features`, whose name may be a range.\n{}\n"
      "## Labels\n\nThe keys of one entry of `data.labels`. A lone name is its column.\n{}",
      features.reference(), labels.reference());
}

}  // namespace flotilla::data
