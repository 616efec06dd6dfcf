// Ties the data's columns and label to the model's tables and loss.
#pragma once

#include "data/options.h"
#include "graph/presets.h"

namespace flotilla::roles {

// Settles `model.loss` and the label's kind. `source` is the whole job as it was written.
graph::Signature resolve_signature(data::DataOptions& data, graph::ModelOptions& model,
                                   const config::Value& source);

}  // namespace flotilla::roles
