#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/saved_model.h"
#include "roles/commands/commands.h"
#include "roles/job/table_rules.h"
#include "roles/run/output_folder.h"
#include "vectors/key_files.h"

namespace flotilla::roles {
namespace {

// A table or a column stands for its widest parameter.
const Parameter& find_sparse(const Job& job, const std::string& name) {
  std::vector<std::string> known;
  const Parameter* widest = nullptr;
  for (const Parameter& each : job.layout.parameters) {
    if (!each.sparse) continue;
    if (equal_ignoring_case(each.name, name)) return each;
    known.push_back(each.name);
    if (!names_table(name, job.layout.tables[each.table], job.graph->signature())) continue;
    if (widest != nullptr && widest->table != each.table)
      throw InputError("{} names several tables; give one", quote(name));
    if (widest == nullptr || each.size() > widest->size()) widest = &each;
  }
  if (widest != nullptr) return *widest;
  throw InputError("the model has no table or sparse parameter {}{}", quote(name),
                   known.empty() ? "" : suggest(name, known));
}

// They lie in the run's folder, which is one or two above a model's.
std::unordered_map<uint64_t, std::string> find_keys(const Path& model, const std::string& table,
                                                    const input::Patience& patience) {
  const Path above = weakly_canonical(model).parent_path();
  for (const OutputPaths& run : {OutputPaths{above}, OutputPaths{above.parent_path()}}) {
    if (exists(run.job()) && exists(run.keys()))
      return vectors::read_keys(run.keys(), table, patience);
  }
  return {};
}

}  // namespace

void dump_table(const DumpArguments& arguments) {
  const std::vector<std::string> formats = vectors::format_names();
  const auto format = input::find_name(formats, arguments.format);
  if (!format)
    throw InputError("--format: unknown value {}{}", quote(arguments.format),
                     suggest(arguments.format, formats));
  Pulse pulse;
  const checkpoint::SavedModel model(arguments.model, pulse);
  const Job job(load_stored_job(model.job_file()));
  const Parameter& parameter = find_sparse(job, arguments.name);
  const auto keys = find_keys(model.manifest().folder, job.layout.tables[parameter.table].name,
                              {pulse, INFINITY});
  uint64_t rows = 0;
  model.read(
      job.layout, pulse, [&](const table::Piece& piece) { rows += piece.ids.size(); },
      parameter.table);

  const vectors::Keying keying{job.data, job.feature_of(parameter.table)};
  const bool are_own_keys = !keying.feature.hash && !keying.feature.hash_size;
  const auto writer = vectors::Writer::create(
      {arguments.file, static_cast<vectors::Format>(*format), rows, parameter.size()}, keying);
  uint64_t named = 0;
  const auto write = [&](const table::Piece& piece) {
    for (size_t i = 0; i < piece.ids.size(); ++i) {
      const auto found = keys.find(piece.ids[i]);
      const std::string key = found != keys.end() ? found->second
                              : are_own_keys      ? std::to_string(piece.ids[i])
                                                  : "";
      named += key.empty() ? 0 : 1;
      writer->add(
          piece.ids[i], key,
          piece.values.subspan(i * piece.header.floats + parameter.offset, parameter.size()));
    }
  };
  model.read(job.layout, pulse, write, parameter.table);
  writer->finish();
  log::info("wrote {} of {} to {}{}", counted(rows, "row"), parameter.name, arguments.file,
            named == rows
                ? ""
                : fmt::format("; {} go by their ids, as only a table with keep_keys has its keys",
                              with_commas(rows - named)));
}

}  // namespace flotilla::roles
