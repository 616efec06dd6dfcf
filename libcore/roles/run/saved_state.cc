#include "roles/run/saved_state.h"

#include <fmt/ranges.h>

#include "checkpoint/model_folder.h"
#include "config/yaml.h"

namespace flotilla::roles {
namespace {

constexpr const char* kStateJob = "saved-job.yaml";

// What decides the layout of a parameter's pieces.
std::string stored_form(const Job& job, size_t number) {
  if (number >= job.layout.parameters.size()) return "nothing";
  const Parameter& own = job.layout.parameters[number];
  const optim::Optimizer& rule = job.optimizers[number];
  std::string text =
      fmt::format("the {} {} {} with {} and {} floats of state", own.sparse ? "table" : "parameter",
                  own.name, own.shape, rule.rule_name(),
                  own.sparse ? rule.row_state_size(own.size()) : rule.state_size());
  if (!own.sparse) return text;
  const table::Policy& policy = job.policies[own.table];
  return fmt::format("{}, in {}{}", text, config::written(policy)["precision"].text,
                     policy.has_counts() ? ", with counts" : "");
}

}  // namespace

void save_state(const Path& checkpoint, const Job& job, const Path& folder, Pulse& pulse) {
  const Path place = weakly_canonical(folder / "x").parent_path();
  const auto is_ours = [](const std::filesystem::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return name == kStateJob || name == "manifest.json" || name.starts_with("part-");
  };
  if (exists(place) && !(is_directory(place) && (is_empty(place) || exists(place / kStateJob)) &&
                         std::ranges::all_of(std::filesystem::directory_iterator(place), is_ours)))
    throw InputError("{} holds something else than an earlier save; name another folder",
                     place.string());
  const Path staging = place.parent_path() / checkpoint::unfinished_name(random_hex(8));
  try {
    checkpoint::copy_model(checkpoint, staging, pulse);
    write_file_atomically(staging / kStateJob, config::to_yaml(job.write()));
    checkpoint::remove_unfinished({checkpoint::replace_folder(staging, place)}, pulse);
  } catch (const Error&) {
    checkpoint::remove_unfinished({staging}, pulse);
    throw;
  }
}

checkpoint::Manifest read_state(const Path& folder, const Job& job) {
  // A run's own checkpoints have their job two folders above.
  Path file = folder / kStateJob;
  if (!exists(file)) file = weakly_canonical(folder / "../../resolved-job.yaml");
  if (!exists(file) || !exists(checkpoint::part_path(folder, 0)))
    throw InputError(
        "there is nothing to load in {}, as the scheduler sees it; name a folder that `save` "
        "wrote, "
        "or one in a run's `checkpoints`",
        folder.string());
  const Job saved(load_stored_job(file));
  for (size_t p = 0; p < std::max(saved.optimizers.size(), job.optimizers.size()); ++p) {
    if (stored_form(saved, p) != stored_form(job, p))
      throw InputError("{} has {} where the job has {}; declare what was saved", folder.string(),
                       stored_form(saved, p), stored_form(job, p));
  }
  return checkpoint::Manifest::read(folder);
}

void stage_state(const Path& folder, const checkpoint::Manifest& manifest, const Path& staging,
                 Pulse& pulse) {
  for (size_t part = 0; part < manifest.parts.size(); ++part)
    checkpoint::read_part(folder, manifest, part, pulse, [](const table::Piece& /*piece*/) {});
  checkpoint::copy_model(folder, staging, pulse);
  std::filesystem::remove(staging / kStateJob);
}

}  // namespace flotilla::roles
