#include "roles/run/first_model.h"

#include "base/text.h"
#include "data/fit.h"
#include "roles/run/output_folder.h"

namespace flotilla::roles {
namespace {

namespace fs = std::filesystem;

// A damaged checkpoint is otherwise taken for the run's own, from which it can recover.
template <class Action>
auto blaming_init_from(const Action& action) {
  try {
    return action();
  } catch (const checkpoint::Damaged& damage) {
    throw InputError("trainer.init_from: {}; restore it, or name another checkpoint or model",
                     damage.what());
  } catch (const InputError& error) {
    if (std::string_view(error.what()).starts_with("trainer.init_")) throw;
    throw InputError("trainer.init_from: {}", error.what());
  }
}

bool is_checkpoint(const Path& folder) {
  std::error_code ignored;
  return fs::exists(checkpoint::part_path(folder, 0), ignored) ||
         (folder.filename().string().starts_with("step-") && fs::exists(folder, ignored) &&
          !fs::exists(folder / checkpoint::kModelJob, ignored));
}

// A run's folder stands for its last checkpoint, if that has what its model has and more.
std::optional<Path> checkpoint_of(const OutputPaths& run, bool wants_state) {
  std::vector<Path> all = checkpoint::list_checkpoints(run.checkpoints());
  if (all.empty()) all = checkpoint::list_checkpoints(run.folder);
  if (all.empty()) return std::nullopt;
  const std::optional<Summary> summary = Summary::read(run.summary());
  if (!fs::exists(run.model()) || !summary || summary->model_digest.empty()) return all.back();
  const bool is_same =
      wants_state &&
      checkpoint::Manifest::read(all.back()).trained.ledger.step() >= summary->steps &&
      !Job(load_stored_job(run.job())).averages();
  return is_same ? std::optional(all.back()) : std::nullopt;
}

void check_same(const config::Value& own, const config::Value& old, const Path& file,
                const std::string& column = "") {
  const auto change = config::first_difference(own, old);
  if (!change) return;
  throw InputError("{} is {} here, but {} in {}; give the job the same{}", change->key,
                   change->left, change->right, file.string(),
                   column.empty() ? ""
                                  : fmt::format(", or start that column afresh with "
                                                "trainer.init_reset: [{}]",
                                                double_quoted(column)));
}

// Only the columns and the labels that both have must mean the same.
void check_meaning(Job job, const Job& old, const Path& file) {
  job.data = data::with_fit(job.data, data::fit_text(old.data));
  const auto wrapped = [](const std::string& key, config::Value value) {
    return config::Value::map().set("data", config::Value::map().set(key, std::move(value)));
  };
  const config::Value own = meaning_of(job)["data"];
  const config::Value theirs = meaning_of(old)["data"];
  const auto is_kept = [&](const std::string& name, const config::Names& before) {
    return data::find_name(before, name) && !is_named_for_reset(job, name);
  };
  const bool keeps_dense = std::ranges::any_of(
      job.data.dense, [&](const std::string& name) { return is_kept(name, old.data.dense); });
  for (const std::string& key : own.names) {
    if (key != "dense" && key != "sparse" && key != "features" && !theirs[key].is_null() &&
        (key != "dense_transform" || keeps_dense))
      check_same(wrapped(key, own[key]), wrapped(key, theirs[key]), file);
  }
  const auto check_feature = [&](const std::string& name, const std::string& column) {
    const auto keys = [&](const Job& each) {
      config::Value all = each.data.feature(name).write();
      all.take("column");
      return wrapped("features." + name, all.names.empty() ? config::Value::map() : all);
    };
    check_same(keys(job), keys(old), file, column);
  };
  for (const auto& [names, before] : {std::pair{&job.data.dense, &old.data.dense},
                                      std::pair{&job.data.sparse, &old.data.sparse}}) {
    for (const std::string& name : *names) {
      if (!is_kept(name, *before)) continue;
      check_feature(name, name);
      for (const std::string& part : job.data.feature(name).cross) check_feature(part, name);
    }
  }
}

}  // namespace

config::Value meaning_of(const Job& job) {
  const config::Value all = job.write();
  config::Value meaning;
  for (const char* key : {"dense", "sparse", "dense_transform", "features", "verbatim"})
    meaning.entry("data").set(key, all["data"][key]);
  for (const data::LabelOptions& task : job.data.tasks) {
    const std::string own =
        job.data.tasks.size() > 1 ? "labels." + task.name.value_or(task.column) : "label";
    meaning.entry("data").entry(own).set("classes", config::encode(task.classes));
  }
  return meaning;
}

FirstModel::Source FirstModel::locate(const Path& folder, bool wants_state) {
  if (std::error_code ignored; !fs::exists(folder, ignored))
    throw InputError("{} is not there; name a model, a checkpoint or a run's folder",
                     folder.string());
  const std::optional<Path> found =
      is_checkpoint(folder) ? std::optional(folder) : checkpoint_of({folder}, wants_state);
  if (!found) {
    const auto model = checkpoint::ModelManifest::read(folder);
    return {model.folder, model.job_file(), false, model.digest};
  }
  const Path own = fs::weakly_canonical(*found);
  const OutputPaths run{own.parent_path().parent_path()};
  if (!fs::exists(run.job()))
    throw InputError("the checkpoint {} needs its run's {}; restore that", own.string(),
                     run.job().string());
  const checkpoint::Manifest manifest = checkpoint::read_chain(own)[0];
  Source source{
      own, run.job(), true, manifest.fingerprint(), manifest.fit, manifest.trained.ledger.updates};
  source.held_pass = manifest.trained.pass.why_held.empty() ? "" : manifest.trained.pass.name;
  if (const Path file = run.model() / checkpoint::kModelJob; source.fit.empty() && fs::exists(file))
    source.fit = data::fit_text(Job(load_stored_job(file)).data);
  return source;
}

Path FirstModel::job_file(const Path& folder) {
  return locate(folder, false).job_file;
}

Job FirstModel::read_job() {
  return blaming_init_from([&] {
    source_ = locate(job_.trainer.init_from.at(0), job_.trainer.init_state.value_or(true));
    if (job_.trainer.init_state.value_or(false) && !source_.is_checkpoint)
      throw InputError(
          "trainer.init_state: {} is a model, which has no state; name a checkpoint, or remove the "
          "key",
          source_.folder.string());
    Job old(load_stored_job(source_.job_file));
    if (!source_.fit.empty()) old.data = data::with_fit(old.data, source_.fit);
    source_.fit = data::fit_text(old.data);
    check_meaning(job_, old, source_.job_file);
    return old;
  });
}

FirstModel::FirstModel(const Job& job)
    : job_(job),
      old_(read_job()),
      transplant_(job, old_, source_.is_checkpoint && job.trainer.init_state.value_or(true)) {}

std::vector<std::string> FirstModel::describe() const {
  std::vector<std::string> lines = transplant_.describe();
  lines.insert(lines.begin(), fmt::format("{}, {} the optimizers' state", source_.folder.string(),
                                          transplant_.takes_state() ? "with" : "without"));
  if (!source_.held_pass.empty())
    lines.push_back(
        fmt::format("it has learnt from the pass {}, which was held", source_.held_pass));
  for (std::string& line : lines) line.insert(0, "init_from: ");
  return lines;
}

void FirstModel::read(
    Pulse& pulse, const table::ShardSet& shards,
    const std::function<void(const table::Piece&, const table::ShardSet&)>& visit) const {
  blaming_init_from([&] {
    if (!source_.is_checkpoint) {
      return checkpoint::SavedModel(source_.folder, pulse)
          .read(old_.layout, pulse, [&](const table::Piece& piece) { visit(piece, shards); });
    }
    if (!std::ranges::equal(checkpoint::Manifest::read(source_.folder).parameters,
                            old_.layout.parameters, {}, {}, &Parameter::name))
      throw InputError("{} is not of the job in {}", source_.folder.string(),
                       source_.job_file.string());
    const auto is_wanted = [&](const checkpoint::PartFile& part) {
      return part.has_blocks || (part.shards & shards).any();
    };
    checkpoint::read_checkpoint(source_.folder, is_wanted, shards, pulse, visit);
  });
}

void FirstModel::verify(Pulse& pulse) const {
  read(pulse, ~table::ShardSet(), [](const table::Piece&, const table::ShardSet&) {});
}

void FirstModel::load(table::Store& store, Pulse& pulse) const {
  transplant_.prepare(store);
  read(pulse, store.has_tables() ? store.shards() : table::ShardSet(),
       [&](const table::Piece& piece, const table::ShardSet& shards) {
         transplant_.take(piece, shards, store);
       });
}

std::string first_fit(const Job& job) {
  return job.trainer.init_from.empty() ? "" : FirstModel(job).fit();
}

std::vector<std::string> load_pretrained(const Job& job, table::Store* store, Pulse& pulse) {
  std::vector<std::string> lines;
  for (const Pretrained& each : job.pretrained) {
    const Parameter& parameter = job.layout.parameters[each.parameter];
    if (!job.trainer.init_from.empty() && FirstModel(job).loads(each.parameter)) {
      lines.push_back(fmt::format(
          "{} comes from trainer.init_from, and not from {}; to take those vectors, name it in "
          "trainer.init_reset",
          parameter.name, each.source.path));
      continue;
    }
    const size_t width = parameter.size();
    std::vector<uint64_t> ids;
    std::vector<float> values;
    uint64_t count = 0;
    const auto put = [&] {
      store->edit_rows(parameter.table, ids, table::Store::Unknown::kCreateAlways,
                       [&](size_t i, float* row, table::Mark& /*mark*/) {
                         std::copy_n(&values[i * width], width, row + parameter.offset);
                       });
      ids.clear();
      values.clear();
    };
    vectors::read(each.source, {job.data, job.feature_of(parameter.table)}, width,
                  {pulse, job.cluster.reading_limit()},
                  [&](uint64_t id, std::span<const float> vector) {
                    ++count;
                    if (store == nullptr || !store->shards()[table::shard_of(id)]) return;
                    ids.push_back(id);
                    values.insert(values.end(), vector.begin(), vector.end());
                    if (ids.size() == checkpoint::kRowsAtOnce) put();
                  });
    if (!ids.empty()) put();
    lines.push_back(fmt::format("{} takes {} from {}", parameter.name, counted(count, "vector"),
                                each.source.path));
  }
  return lines;
}

}  // namespace flotilla::roles
