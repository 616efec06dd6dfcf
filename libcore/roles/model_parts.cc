#include "roles/model_parts.h"

#include "config/yaml.h"

namespace flotilla::roles {
namespace {

// What gives weights their meaning, and does not show in their names or shapes.
config::Value meaning_of(const Job& job) {
  const config::Value all = job.write();
  config::Value meaning;
  for (const char* key : {"dense", "sparse", "dense_transform"}) {
    meaning.entry("data").set(key, all["data"][key]);
  }
  meaning.entry("data").entry("label").set("classes", all["data"]["label"]["classes"]);
  return meaning;
}

}  // namespace

checkpoint::SavedModel open_first_model(const Job& job, Pulse& pulse) {
  checkpoint::SavedModel model(job.trainer.init_from.at(0), pulse);
  const Job saved(config::load_yaml(model.job_file()));
  if (const auto change = config::first_difference(meaning_of(job), meaning_of(saved))) {
    throw InputError("trainer.init_from: {} is {} here, but {} in {}; give the job the same",
                     change->key, change->left, change->right, model.job_file().string());
  }
  model.check_parameters(job.layout);
  return model;
}

void load_part(Assignment& own, table::Store& store, bool trained) {
  if (trained) {
    checkpoint::SavedModel(own.output.model(), own.pulse).load(store, own.pulse);
  } else if (!own.job.trainer.init_from.empty()) {
    open_first_model(own.job, own.pulse).load(store, own.pulse);
  }
}

std::unique_ptr<wire::SavedPartT> save_part(Assignment& own, table::Store& store, size_t number) {
  const checkpoint::Part part =
      checkpoint::save_part(store, own.output.staging(), number, own.pulse);
  return std::make_unique<wire::SavedPartT>(
      wire::SavedPartT{.number = static_cast<uint32_t>(number),
                       .bytes = part.tables.bytes,
                       .checksum = part.tables.checksum,
                       .digest_low = part.digest.low,
                       .digest_high = part.digest.high,
                       .table_rows = part.table_rows});
}

}  // namespace flotilla::roles
