#include "roles/run/earlier_run.h"

#include <algorithm>

#include "base/log.h"
#include "checkpoint/published.h"
#include "config/yaml.h"
#include "input/files.h"

namespace flotilla::roles {
namespace {

namespace fs = std::filesystem;

std::optional<Job> read_stored_job(const OutputPaths& paths) {
  if (!fs::exists(paths.job())) return std::nullopt;
  if (!read_file(paths.job(), config::kMaxFileBytes).starts_with(kJobHeader)) {
    throw InputError("{} was not written by this release of Flotilla; choose another --output",
                     paths.job().string());
  }
  return Job(load_stored_job(paths.job()));
}

// Unset where the scheduler cannot see the data on its disks, which only workers need to.
std::optional<DataSize> visible_size(const config::Paths& patterns,
                                     const data::DataOptions& options) {
  if (options.local || std::ranges::any_of(patterns, config::is_url)) return std::nullopt;
  std::vector<uint64_t> bytes;
  Pulse pulse;
  try {
    for (const input::FileInfo& file : input::find_files(patterns, "", options, {pulse}))
      bytes.push_back(file.bytes);
  } catch (const InputError&) {
    return std::nullopt;
  }
  return DataSize::of(bytes);
}

bool measures_alike(const Job& one, const Job& other) {
  const auto measured = [](const Job& job) {
    return std::tie(job.data.eval, job.evaluation.group_by, job.evaluation.slices,
                    job.evaluation.weighted);
  };
  return measured(one) == measured(other);
}

bool rests_on_sound(const checkpoint::Manifest& delta,
                    const std::vector<checkpoint::Manifest>& sound) {
  return delta.base.empty() || std::ranges::any_of(sound, [&](const checkpoint::Manifest& each) {
           return each.name() == delta.base && each.fingerprint() == delta.base_fingerprint;
         });
}

void find_checkpoints(const OutputPaths& paths, const Job& job, uint64_t epochs,
                      EarlierRun& earlier) {
  for (const Path& folder : checkpoint::list_checkpoints(paths.checkpoints())) {
    try {
      checkpoint::Manifest manifest = checkpoint::Manifest::read(folder);
      if (!rests_on_sound(manifest, earlier.checkpoints)) {
        checkpoint::read_chain(folder);
        throw checkpoint::Damaged("{} rests on {}, which is damaged", folder.string(),
                                  manifest.base);
      }
      if (manifest.name() != folder.filename()) {
        throw checkpoint::Damaged("{} was renamed from {}", folder.string(), manifest.name());
      }
      const DataSize trained{manifest.data_files, manifest.data_bytes};
      if (!job.has_passes())
        visible_size(job.data.train, job.data).value_or(trained).check_same_as(trained);
      if (!job.data.stream && !job.has_passes() &&
          std::ranges::max(manifest.trained.ledger.positions()) >
              epochs * manifest.trained.order.steps_per_epoch()) {
        throw InputError(
            "trainer.epochs is {}, but {} is past that; raise it, or choose another --output",
            epochs, folder.string());
      }
      earlier.checkpoints.push_back(std::move(manifest));
    } catch (const checkpoint::Damaged& damage) {
      earlier.damaged[folder.filename()] = damage.what();
    }
  }
}

bool asks_for_more(const Job& job, const Job& stored, const Summary& summary) {
  const bool has_more_epochs = job.trainer.epochs > stored.trainer.epochs;
  if (!summary.trials.has_stopped) return has_more_epochs;
  const bool has_patience = summary.trials.stop_step(job.evaluation) == UINT64_MAX;
  if (has_more_epochs && !has_patience)
    throw InputError(
        "the run stopped early, so more epochs would change nothing; raise evaluation.patience");
  return has_patience;
}

// Rows keep their layout, so only what bounds them may change.
void excuse_table_limits(const Job& job, Job& stored) {
  for (size_t t = 0; t < std::min(job.policies.size(), stored.policies.size()); ++t) {
    if (job.policies[t].has_counts() == stored.policies[t].has_counts() &&
        job.policies[t].precision == stored.policies[t].precision)
      stored.policies[t] = job.policies[t];
  }
}

// Makes the stored job like the new one in all that may change between two passes.
void excuse_settings(const Job& job, Job& stored) {
  stored.trainer.epochs = job.trainer.epochs;
  for (size_t p = 0; p < std::min(job.optimizers.size(), stored.optimizers.size()); ++p) {
    const optim::Optimizer& own = job.optimizers[p];
    optim::Optimizer& before = stored.optimizers[p];
    if (own.rule == before.rule && own.row_state_size(2) == before.row_state_size(2)) before = own;
  }
  excuse_table_limits(job, stored);
}

// A job on dated data is never past going on, and its checkpoints are all that it needs.
EarlierRun find_earlier_passes(const OutputPaths& paths, Job job, Job stored,
                               const std::optional<Summary>& summary) {
  EarlierRun earlier{stored.trainer.choose_lanes(1), summary && summary->on_gpus};
  find_checkpoints(paths, job, 0, earlier);
  if (const auto newest = checkpoint::newest_published(paths.published()))
    std::tie(earlier.published, earlier.published_digest) =
        std::tie(newest->edition, newest->digest);
  if (earlier.checkpoints.empty() &&
      (!earlier.damaged.empty() || !earlier.published.pass.empty())) {
    throw InputError(
        "{} has no sound checkpoint to go on from{}; restore one, or choose another --output and "
        "set "
        "trainer.init_from to a published model",
        paths.folder.string(),
        earlier.damaged.empty() ? "" : ": " + earlier.damaged.rbegin()->second);
  }
  if (earlier.checkpoints.empty())
    return job.difference(stored, config::Scope::kModel) ? EarlierRun() : earlier;
  const checkpoint::PassRecord& pass = earlier.checkpoints.back().trained.pass;
  const bool is_finished = summary && summary->verdict && summary->verdict->finished() &&
                           job.passes.last == stored.passes.last && !job.passes.ends_at_latest() &&
                           fs::exists(paths.model());
  if (data::DatedPath(job.data.train[0]).interval() ==
      data::DatedPath(stored.data.train[0]).interval())
    stored.data.train = job.data.train;
  stored.trainer.init_from = job.trainer.init_from;
  stored.trainer.init_state = job.trainer.init_state;
  stored.trainer.init_reset = job.trainer.init_reset;
  const auto any_change = job.difference(stored, config::Scope::kModel);
  excuse_settings(job, stored);
  if (const auto change = job.difference(stored, config::Scope::kModel)) {
    throw InputError(
        "{} holds passes of another job: {} is {} here, and was {}; choose another --output, and "
        "to "
        "go on from those set trainer.init_from to this one",
        paths.folder.string(), change->key, change->left, change->right);
  }
  if (any_change && pass.is_open()) {
    throw InputError(
        "{} is {} here, and was {} in the pass {}, which is unfinished; finish it as it began, "
        "with "
        "--set passes.last={}, or undo it with `ms-sched rollback`",
        any_change->key, any_change->left, any_change->right, pass.name, pass.name);
  }
  Pulse pulse;
  if (pass.is_open() && data::PassFinder(job.data, job.passes, {pulse}).skips(pass.name))
    throw InputError(
        "passes.skip has {}, which is partly trained; undo that with `ms-sched rollback`, or take "
        "it off the list",
        pass.name);
  if (any_change)
    log::info("after the pass {}, {} changes from {} to {}", pass.name, any_change->key,
              any_change->right, any_change->left);
  earlier.summary = summary;
  if (summary)
    earlier.journal = {.recoveries = summary->recoveries, .steps_redone = summary->steps_redone};
  earlier.finished = is_finished;
  if (is_finished) earlier.trained = summary;
  return earlier;
}

}  // namespace

EarlierRun find_earlier_run(const OutputPaths& paths, Job job) {
  const std::optional<Job> stored = read_stored_job(paths);
  const std::optional<Summary> summary = Summary::read(paths.summary());
  const bool has_model = fs::exists(paths.model());
  const bool has_checkpoints = !checkpoint::list_checkpoints(paths.checkpoints()).empty();
  if (!has_model && has_checkpoints && !stored) {
    throw InputError("{} cannot be resumed without {}; restore that, or choose another --output",
                     paths.checkpoints().string(), paths.job().string());
  }
  if (stored && stored->has_passes() && job.has_passes()) {
    if (!job.trainer.lanes) job.trainer.lanes = stored->trainer.lanes;
    return find_earlier_passes(paths, std::move(job), *stored, summary);
  }
  if (has_model && (!stored || !summary || summary->model_digest.empty())) {
    throw InputError(
        "{} is there already, and no run of this folder made it; choose another --output",
        paths.model().string());
  }
  if (!stored) return {};

  if (!job.trainer.lanes) job.trainer.lanes = stored->trainer.lanes;
  const bool goes_on = has_model && has_checkpoints && asks_for_more(job, *stored, *summary);
  const auto epochs = static_cast<uint64_t>(job.trainer.epochs);
  // Lanes that stream are in epochs of their own, so their number is part of such a job.
  if ((goes_on || !has_model) && !job.data.stream) job.trainer.epochs = stored->trainer.epochs;
  // A checkpoint knows its data by size and content, wherever that has been moved.
  const config::Paths train = job.data.train;
  if (has_checkpoints && (goes_on || !has_model) && job.has_passes() == stored->has_passes())
    job.data.train = stored->data.train;
  Job before = *stored;
  if (goes_on || !has_model) excuse_table_limits(job, before);
  if (const auto change = job.difference(before, config::Scope::kModel)) {
    if (!has_model && !has_checkpoints) return {};
    throw InputError(
        "{} holds {} of another job: {} is {} here, and was {}; choose another --output{}",
        paths.folder.string(), has_model ? "the model" : "checkpoints", change->key, change->left,
        change->right, has_model ? ", and to go on from that model set trainer.init_from" : "");
  }
  job.data.train = train;
  EarlierRun earlier{stored->trainer.choose_lanes(1), summary && summary->on_gpus};
  if (goes_on || !has_model) find_checkpoints(paths, job, epochs, earlier);
  if (!summary) return earlier;
  earlier.summary = summary;
  if (has_model || has_checkpoints) {
    earlier.journal = {.recoveries = summary->recoveries, .steps_redone = summary->steps_redone};
  }
  if (goes_on) {
    Path aside = paths.folder / fmt::format("model-step-{}", summary->steps);
    while (fs::exists(aside)) aside += "+";
    earlier.outgrown = aside;
  } else if (has_model) {
    earlier.trained = summary;
    visible_size(job.data.train, job.data)
        .value_or(summary->training_data)
        .check_same_as(summary->training_data);
    const DataSize evaluated = summary->evaluation_data;
    earlier.finished =
        earlier.was_finished() && measures_alike(job, *stored) &&
        visible_size(job.data.evaluation_paths(), job.data).value_or(evaluated) == evaluated;
  }
  return earlier;
}

}  // namespace flotilla::roles
