// An evaluation's figures, for people and as JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "train/metrics.h"

namespace flotilla::roles {

// "16,281 examples, auc 0.9281, logloss 0.2801, accuracy 0.8712"
std::string describe(const train::Figures& figures);

// Each adds to an object. A figure that is absent is null, unless it `is_brief`.
void write_figures(const train::Figures& figures, nlohmann::ordered_json& json,
                   bool is_brief = false);
// The first task's, and if there are several also each one's under "tasks".
void write_evaluation(const train::Evaluation& evaluation, nlohmann::ordered_json& json);

train::Figures read_figures(const nlohmann::ordered_json& json);
train::Evaluation read_evaluation(const nlohmann::ordered_json& json);

}  // namespace flotilla::roles
