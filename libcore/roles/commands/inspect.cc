#include "base/text.h"
#include "checkpoint/published.h"
#include "roles/commands/commands.h"
#include "roles/run/output_folder.h"

namespace flotilla::roles {
namespace {

namespace fs = std::filesystem;

std::string describe_ledger(const checkpoint::StoredLedger& stored) {
  const data::Account total = stored.ledger.total();
  if (stored.order.streams() || stored.order.options().least_steps > 0) {
    return fmt::format("step {}, {}; its rows were {}, and cannot be dealt out again",
                       with_commas(stored.ledger.step()), counted(total.examples, "example"),
                       stored.order.streams() ? "streamed" : "local");
  }
  data::Coverage coverage;
  try {
    coverage = data::audit(stored.of_pass(), stored.order);
  } catch (const InputError& error) {
    throw InputError("its ledger does not balance: {}", error.what());
  }
  std::string text =
      fmt::format("step {}, {}; each row once in {} of {}", with_commas(stored.ledger.step()),
                  counted(total.examples, "example"), counted(coverage.whole_epochs, "whole epoch"),
                  counted(stored.order.rows(), "row"));
  if (!stored.pass.name.empty()) text += " in the pass " + stored.pass.name;
  if (coverage.further_rows > 0)
    text += fmt::format(", and {} more", with_commas(coverage.further_rows));
  if (total.bad_rows > 0) text += fmt::format("; {} skipped", counted(total.bad_rows, "bad row"));
  return text;
}

std::string inspect_checkpoint(const Path& folder) {
  const checkpoint::Manifest manifest = checkpoint::read_chain(weakly_canonical(folder))[0];
  Pulse pulse;
  uint64_t bytes = 0;
  uint64_t rows = 0;
  for (size_t part = 0; part < manifest.parts.size(); ++part) {
    checkpoint::read_part(folder, manifest, part, pulse, [&](const table::Piece& piece) {
      rows += piece.header.has_rows() ? piece.ids.size() : 0;
    });
    bytes += manifest.parts[part].sum.bytes;
  }
  return fmt::format("{}, {}{}, loss {:.4f}; {}", bytes_text(static_cast<double>(bytes)),
                     counted(rows, "table row"),
                     manifest.base.empty() ? "" : " as a delta to " + manifest.base, manifest.loss,
                     describe_ledger(manifest.trained));
}

std::string inspect_model(const Path& folder) {
  Pulse pulse;
  const checkpoint::SavedModel model(folder, pulse);
  const checkpoint::ModelManifest& own = model.manifest();
  return fmt::format("{}{}, {}, digest {}; {}", bytes_text(static_cast<double>(model.bytes())),
                     own.edition.base.empty() ? "" : " as a delta to " + own.edition.base,
                     counted(own.table_rows, "table row"), own.digest,
                     fs::exists(folder / kLedgerFile)
                         ? describe_ledger(checkpoint::StoredLedger::read(folder / kLedgerFile))
                         : "it has no ledger");
}

bool is_model(const Path& folder) {
  return fs::exists(folder / "job.yaml") || fs::exists(folder / "dense.safetensors");
}

std::vector<Path> find_stored(const Path& folder) {
  if (fs::exists(folder / "manifest.json") || fs::exists(checkpoint::part_path(folder, 0)))
    return {folder};
  const OutputPaths run{folder};
  std::vector<Path> found =
      checkpoint::list_checkpoints(fs::exists(run.checkpoints()) ? run.checkpoints() : folder);
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("model-step-")) found.push_back(entry.path());
  }
  std::ranges::copy(
      checkpoint::list_published(fs::exists(run.published()) ? run.published() : folder),
      std::back_inserter(found));
  if (fs::exists(run.best_model())) found.push_back(run.best_model());
  if (fs::exists(run.model())) found.push_back(run.model());
  return found;
}

}  // namespace

void inspect(const std::string& folder) {
  std::error_code ignored;
  const std::vector<Path> found =
      fs::is_directory(folder, ignored) ? find_stored(folder) : std::vector<Path>();
  if (found.empty())
    throw InputError("there is no checkpoint and no model at {}; give the --output folder of a run",
                     quote(folder));
  size_t faults = 0;
  for (const Path& each : found) {
    std::string line;
    try {
      line = "ok: " + (is_model(each) ? inspect_model(each) : inspect_checkpoint(each));
    } catch (const Error& error) {
      if (!fs::exists(each, ignored)) continue;  // A run that is under way has replaced it.
      line = std::string("BAD: ") + error.what();
      ++faults;
    }
    print(printable(fmt::format("{}  {}", each.string(), line)) + "\n");
  }
  if (faults > 0) throw InputError("{} of {} in {} failed the check", faults, found.size(), folder);
}

}  // namespace flotilla::roles
