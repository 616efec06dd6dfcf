#include "roles/first_model.h"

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

}  // namespace flotilla::roles
