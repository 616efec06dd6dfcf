#include "roles/job/publish_options.h"

#include <fmt/core.h>

#include <utility>

#include "base/text.h"

namespace flotilla::roles {

void PublishOptions::declare(config::Section& section) {
  section
      .add("base_every", base_every, "One in so many is a whole model, and the others are deltas.")
      .range(1, 1000)
      .keeps_model();
  section.add("keep_bases", keep_bases, "How many of those are kept, with their deltas.")
      .range(1, 1e6)
      .keeps_model();
  section
      .choice("on_failure", on_failure, {"continue", "stop"},
              "What the job does after a pass that fails `require`. `stop` exits 2.")
      .keeps_model();
  config::Section& require = section.section(
      "require", "What a pass must show to be published, when it is scored before training.");
  require.add("rows", least_rows, "The fewest sound rows.").range(0, 1e15).keeps_model();
  require.add("auc", least_auc, "The lowest AUC.").range(0, 1).keeps_model();
  require
      .add("calibration", calibration,
           "The lowest and the highest ratio of predicted to real clicks, such as `[0.8, 1.2]`.")
      .range(0, 1e9)
      .keeps_model();
}

void PublishOptions::check(const config::Value& source, bool has_binary_label) const {
  const config::Value& require = source["require"];
  if (calibration && (calibration->size() != 2 || calibration->front() > calibration->back()))
    require["calibration"].fail("give the lowest and the highest, such as [0.8, 1.2]");
  if ((least_auc || calibration) && !has_binary_label)
    require[least_auc ? "auc" : "calibration"].fail("this needs a binary label; remove it");
}

std::string PublishOptions::judge(const checkpoint::PassRecord& pass, bool has_learned) const {
  std::vector<std::string> faults;
  if (std::cmp_less(pass.rows, least_rows.value_or(0)))
    faults.push_back(fmt::format("it has {}, and needs {}", counted(pass.rows, "row"),
                                 with_commas(static_cast<uint64_t>(least_rows.value_or(0)))));
  const auto hold = [&](const char* name, double least, double most, const std::string& needed) {
    const auto found = pass.score.find(name);
    if (found == pass.score.end()) {
      faults.push_back(fmt::format("its rows give no {}", name));
    } else if (found->second < least || found->second > most) {
      faults.push_back(fmt::format("its {} is {:.4f}, and needs {}", name, found->second, needed));
    }
  };
  if (least_auc && has_learned) hold("auc", *least_auc, 1, fmt::format("{}", *least_auc));
  if (calibration && has_learned)
    hold("calibration", calibration->front(), calibration->back(),
         fmt::format("{} to {}", calibration->front(), calibration->back()));
  return join(faults, "; ");
}

}  // namespace flotilla::roles
