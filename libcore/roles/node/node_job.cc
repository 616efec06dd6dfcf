#include "roles/node/node_job.h"

#include "base/error.h"
#include "config/yaml.h"
#include "roles/job/choice.h"

namespace flotilla::roles {

NodeJob::NodeJob(const JobArguments& arguments) : source_(arguments.load()) {
  if (!arguments.files.empty()) whole_.emplace(source_);
  config::Section section;
  limits_.declare(section);
  section.read(source_["cluster"]);
}

Job NodeJob::agree_with(const std::string& scheduler_yaml, const std::string& choice) const {
  config::Value theirs = config::parse_yaml(scheduler_yaml, "the scheduler's job");
  const Job common(theirs);
  config::merge(theirs, source_);
  Job own = whole_ ? *whole_ : Job(theirs);
  if (own.is_open() && !choice.empty())
    own = Job(with_choice(whole_ ? source_ : theirs,
                          config::parse_yaml(choice, "the scheduler's choice")));

  if (own.data.train.empty()) own.data.train = common.data.train;
  if (own.data.eval.empty()) own.data.eval = common.data.eval;
  if (own.trainer.init_from.empty()) own.trainer.init_from = common.trainer.init_from;
  if (!own.cluster.memory_limit) own.cluster.memory_limit = common.cluster.memory_limit;
  if (own.cluster.spill_dir.empty()) own.cluster.spill_dir = common.cluster.spill_dir;
  if (!own.sets_verbatim) own.data.verbatim = common.data.verbatim;
  auto difference = own.difference(common, config::Scope::kCluster);
  if (own.trainer.init_from.size() != common.trainer.init_from.size()) {
    difference = {"trainer.init_from", "set", "unset"};
  }
  if (difference) {
    throw InputError(
        "this node has another job: {} is {} here, but {} on the scheduler; give both the same "
        "job, or give this node none",
        difference->key, difference->left, difference->right);
  }
  return own;
}

}  // namespace flotilla::roles
