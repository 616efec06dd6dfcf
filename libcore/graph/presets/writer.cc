#include "graph/presets/writer.h"

#include <algorithm>

#include "base/text.h"
#include "config/yaml.h"

namespace flotilla::graph {
namespace {

using Width = PresetWriter::Width;

std::map<int64_t, Width> widths_of(const ModelOptions& options, const Signature& signature) {
  const std::vector<std::string>& known = signature.sparse_columns;
  if (!options.dims.is_null() && !options.dims.is_map())
    options.dims.fail("expected columns and their widths, such as {user: 32}");
  std::vector<int64_t> dims(known.size(), options.embedding_dim);
  for (const std::string& key : options.dims.names) {
    const config::Value& entry = options.dims[key];
    int64_t dim = 0;
    config::decode(entry, dim);
    if (dim < 1 || dim > 65536) entry.fail("give a width from 1 to 65536");
    for (const std::string& name : config::names_in(key, entry)) {
      const auto is_it = [&](const std::string& other) { return equal_ignoring_case(name, other); };
      if (std::ranges::none_of(known, is_it))
        entry.fail(fmt::format("{} is not in data.sparse{}", quote(name), suggest(name, known)));
      for (size_t column = 0; column < known.size(); ++column)
        dims[column] = is_it(known[column]) ? dim : dims[column];
    }
  }
  std::map<int64_t, Width> widths;
  std::map<std::string, int64_t> of_table;
  for (size_t column = 0; column < known.size(); ++column) {
    if (of_table.emplace(signature.tables[column], dims[column]).first->second != dims[column])
      options.dims.fail(fmt::format("the columns of the table {} need one width",
                                    quote(signature.tables[column])));
    Width& own = widths[dims[column]];
    if (dims[column] != options.embedding_dim) own.suffix = fmt::format("_{}", dims[column]);
    if (own.columns.empty() || own.columns.back() != known[column])
      own.columns.push_back(known[column]);
    ++own.fields;
  }
  return widths;
}

}  // namespace

PresetWriter::PresetWriter(const ModelOptions& model, const Signature& given)
    : options(model), signature(given), widths_(widths_of(model, given)) {}

std::vector<std::string> PresetWriter::embeddings(
    const std::string& name, const std::function<bool(const std::string&)>& is_wanted) {
  std::vector<std::string> names;
  for (const auto& [dim, width] : widths_) {
    config::Names columns = width.columns;
    if (is_wanted) std::erase_if(columns, std::not_fn(is_wanted));
    if (columns.empty()) continue;
    const std::string listed = is_wanted || widths_.size() > 1
                                   ? ", columns: " + config::to_line(config::encode(columns))
                                   : "";
    names.push_back(layer(name + width.suffix, "type: embedding, dim: {}{}", dim, listed));
  }
  return names;
}

std::string PresetWriter::concat(const std::string& name, std::vector<std::string> inputs,
                                 bool has_dense) {
  if (has_dense && signature.dense_width > 0) inputs.emplace_back("dense_input");
  return inputs.size() > 1 ? layer(name, "type: concat, input: [{}]", join(inputs)) : inputs.at(0);
}

std::string PresetWriter::stack(const std::string& name, std::string input,
                                const std::vector<int64_t>& units, const char* activation) {
  for (size_t i = 0; i < units.size(); ++i)
    input = layer(fmt::format("{}{}", name, i + 1),
                  "type: dense, input: {}, units: {}, activation: {}", input, units[i], activation);
  return input;
}

std::string PresetWriter::output(const std::string& name, const std::string& input) {
  return layer(name, "type: dense, input: {}, units: {}", input, signature.outputs());
}

int64_t PresetWriter::dim_of(const std::string& column) const {
  return std::ranges::find_if(
             widths_,
             [&](const auto& each) { return std::ranges::count(each.second.columns, column) > 0; })
      ->first;
}

config::Value PresetWriter::finish() const {
  return config::parse_yaml(text_, "the layers of model.preset");
}

}  // namespace flotilla::graph
