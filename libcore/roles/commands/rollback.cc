#include <algorithm>

#include "base/text.h"
#include "checkpoint/published.h"
#include "roles/commands/commands.h"
#include "roles/run/output_folder.h"

namespace flotilla::roles {
namespace {

// The checkpoint at the end of a pass, once all of it has been read.
Path find_end_of(const OutputPaths& paths, const std::string& pass) {
  const auto hours = data::DatedPath::parse(pass);
  std::vector<std::string> ends;
  for (const Path& folder : checkpoint::list_checkpoints(paths.checkpoints())) {
    checkpoint::PassRecord record;
    try {
      record = checkpoint::Manifest::read(folder).trained.pass;
    } catch (const checkpoint::Damaged&) {
      continue;
    }
    if (!record.is_done) continue;
    ends.push_back(record.name);
    if (data::DatedPath::parse(record.name) != hours) continue;
    try {
      Pulse pulse;
      checkpoint::read_checkpoint(
          folder, [](const checkpoint::PartFile&) { return true; }, ~table::ShardSet(), pulse,
          [](const table::Piece&, const table::ShardSet&) {});
    } catch (const checkpoint::Damaged& damage) {
      throw InputError("{}; choose another pass", damage.what());
    }
    return folder;
  }
  if (ends.empty())
    throw InputError(
        "{} has no checkpoint of a finished pass; give the --output folder of a job on dated data",
        paths.folder.string());
  throw InputError("{} has no sound checkpoint of the pass {}; choose from {}",
                   paths.folder.string(), quote(pass), join(ends));
}

}  // namespace

// What is published goes first, so that one that is cut short leaves a run that can go on.
void rollback(const std::string& folder, const std::string& pass) {
  namespace fs = std::filesystem;
  const OutputPaths paths{folder};
  if (!fs::exists(paths.job()))
    throw InputError("{} has no {}; give the --output folder of a run", folder,
                     paths.job().filename().string());
  File lock = File::append(paths.lock());
  if (!lock.try_lock()) throw Error("a job is running in {}; stop it first", folder);
  const Path end = find_end_of(paths, pass);
  const checkpoint::StoredLedger stored = checkpoint::Manifest::read(end).trained;
  const std::string& name = stored.pass.name;
  Pulse pulse;
  if (std::optional<Summary> summary = Summary::read(paths.summary())) {
    std::erase_if(summary->passes, [&](const PassReport& each) { return each.name > name; });
    Summary{.verdict = Verdict{wire::Outcome::Failed, "it was rolled back to the pass " + name,
                               kScheduler},
            .steps = stored.ledger.step(),
            .examples = stored.ledger.total().examples,
            .bad_training_rows = stored.ledger.total().bad_rows,
            .recoveries = summary->recoveries,
            .steps_redone = summary->steps_redone,
            .on_gpus = summary->on_gpus,
            .passes = summary->passes}
        .write(paths.summary());
  }
  fs::remove(paths.journal());
  const size_t withdrawn = checkpoint::withdraw_after(paths.published(), name, pulse);
  std::vector<Path> all = checkpoint::list_checkpoints(paths.checkpoints());
  if (all.back() != end && fs::exists(paths.model())) checkpoint::discard(paths.model(), pulse);
  size_t removed = 0;
  for (; all.back() != end; all.pop_back(), ++removed) checkpoint::discard(all.back(), pulse);
  print(printable(fmt::format("{} is back at the end of the pass {}: removed {} and {}", folder,
                              name, counted(removed, "checkpoint"),
                              counted(withdrawn, "published model"))) +
        "\nThe job goes on from there. Mend the files of the pass that went wrong, or list it in "
        "passes.skip.\n");
}

}  // namespace flotilla::roles
