#include "train/watch_options.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace flotilla::train {
namespace {

constexpr size_t kMostStats = 65536;

size_t find_listed(const std::string& name, const std::vector<std::string>& listed,
                   const std::vector<std::string>& known, const char* what,
                   const config::Value& source) {
  const auto found = std::ranges::find(known, name);
  if (found == known.end())
    source.fail(fmt::format("the model has no {} {}{}", what, quote(name), suggest(name, known)));
  if (std::ranges::count(listed, name) > 1)
    source.fail(fmt::format("{} is listed twice; keep one", quote(name)));
  return static_cast<size_t>(found - known.begin());
}

// A layer may take the name of the label or the score.
std::vector<Field> find_fields(const std::vector<std::string>& names, const graph::Graph& graph,
                               const config::Value& source) {
  std::vector<Field> all;
  for (size_t node = 0; node < graph.nodes().size(); ++node) {
    const graph::Node& own = graph.nodes()[node];
    if (own.shape.width > 0 && own.name.find('/') == std::string::npos)
      all.push_back({own.name, node > 0 ? Field::Kind::kLayer : Field::Kind::kDenseInput, node,
                     own.shape.width});
  }
  all.push_back({"label", Field::Kind::kLabel, 0, graph.signature().heads.size()});
  all.push_back(
      {"score", Field::Kind::kScore, graph.nodes().size() - 1, graph.signature().scores()});
  std::vector<std::string> known(all.size());
  std::ranges::transform(all, known.begin(), &Field::name);
  std::vector<Field> fields;
  fields.reserve(names.size());
  for (const std::string& name : names)
    fields.push_back(all[find_listed(name, names, known, "layer or field", source)]);
  return fields;
}

std::vector<size_t> find_parameters(const std::vector<std::string>& names, const Layout& layout,
                                    const config::Value& source) {
  std::vector<std::string> known(layout.parameters.size());
  std::ranges::transform(layout.parameters, known.begin(), &Parameter::name);
  std::vector<size_t> numbers;
  for (const std::string& name : names) {
    numbers.push_back(find_listed(name, names, known, "parameter", source));
    if (!layout.parameters[numbers.back()].sparse) continue;
    source.fail(fmt::format("{} is a table; list its layer in dump_fields to see each row's values",
                            quote(name)));
  }
  return numbers;
}

}  // namespace

void WatchOptions::declare(config::Section& section) {
  const char* const any = "`dump_fields` or `dump_param`";
  const auto has_dumps = [this] { return dumps(); };
  section.add(
      "stat_vars", stat_vars,
      "[Fields](trainer.md#fields) that are summed over all trained rows, into the summary.");
  section
      .add("dump_fields", dump_fields,
           "Fields that are [written out](trainer.md#dumps) for each trained row.")
      .keeps_model();
  section
      .add("dump_param", dump_param,
           "Dense parameters that are written out at each batch of lane 0.")
      .keeps_model();
  section
      .add("dump_fields_path", dump_fields_path, "The folder of the dumps, on each worker's host.")
      .only_with(any, has_dumps)
      .per_host()
      .keeps_model();
  section
      .add("dump_file_num", dump_file_num,
           "Files, which the workers share out. Each has at least one.")
      .range(1, 1000)
      .only_with(any, has_dumps)
      .keeps_model();
  section
      .add("user_define_dump_filename", dump_file_name,
           "It takes the place of the worker's rank in their names.")
      .only_with(any, has_dumps)
      .keeps_model();
  section.add("enable_random_dump", samples, "Dump only some of the rows.")
      .only_with("`dump_fields`", [this] { return !dump_fields.empty(); })
      .keeps_model();
  section.add("dump_interval", dump_interval, "One row in so many is dumped.")
      .range(1, 1e15)
      .only_with("`enable_random_dump`", [this] { return samples; })
      .keeps_model();
  section
      .add("random_with_lineid", samples_by_id,
           "Choose by a hash of the id, and so the same rows in each epoch.")
      .only_with("`enable_random_dump`", [this] { return samples; })
      .keeps_model();
  section
      .add("check_nan", check_nan,
           "Check every tensor, and name the first that is NaN or infinite.")
      .per_host()
      .keeps_model();
  section.add("debug", debug, "Log the time in each op and each phase.").per_host().keeps_model();
  section.add("trace", trace, "A folder in which each worker writes those times for Perfetto.")
      .per_host()
      .keeps_model();
}

void WatchOptions::resolve(const config::Value& job, const graph::Graph& graph, bool has_tags) {
  const config::Value& source = job["trainer"];
  stats = find_fields(stat_vars, graph, source["stat_vars"]);
  dumped_fields = find_fields(dump_fields, graph, source["dump_fields"]);
  dumped_parameters = find_parameters(dump_param, graph.layout(), source["dump_param"]);
  if (stat_width() > kMostStats) {
    source["stat_vars"].fail(fmt::format(
        "they are {} numbers wide, and the limit is {}; list fewer", stat_width(), kMostStats));
  }
  if (dumps() && dump_fields_path.empty()) {
    source[dump_fields.empty() ? "dump_param" : "dump_fields"].fail(
        "set trainer.dump_fields_path to the folder for the dumps");
  }
  if (dump_fields_path.size() > 1) source["dump_fields_path"].fail("give one folder");
  const std::string word = lowercase(source["trace"].text);
  if (trace.size() > 1 || word == "true" || word == "false")
    source["trace"].fail("give one folder, such as traces");
  if (dump_file_name &&
      (dump_file_name->empty() || dump_file_name->find('/') != std::string::npos ||
       printable(*dump_file_name) != *dump_file_name)) {
    source["user_define_dump_filename"].fail(
        "give part of a file's name, with no '/' or control character");
  }
  if (has_tags && dump_fields.empty()) {
    job["data"][job["data"]["id"].is_null() ? "content" : "id"].fail(
        "this has an effect only with trainer.dump_fields; set that, or remove this");
  }
}

std::vector<size_t> WatchOptions::nodes() const {
  std::vector<size_t> found;
  for (const std::vector<Field>* fields : {&stats, &dumped_fields}) {
    for (const Field& field : *fields) {
      if (field.kind == Field::Kind::kLayer) found.push_back(field.node);
    }
  }
  return found;
}

size_t WatchOptions::stat_width() const {
  size_t width = 0;
  for (const Field& field : stats) width += field.width;
  return width;
}

}  // namespace flotilla::train
