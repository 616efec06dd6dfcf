// Ties the data's columns and label to the model's tables and loss.
#pragma once

#include "data/options.h"
#include "graph/graph.h"
#include "graph/presets.h"

namespace flotilla::roles {

// Settles `model.loss` and the label's kind. `source` is the whole job as it was written.
graph::Signature resolve_signature(data::DataOptions& data, graph::ModelOptions& model,
                                   const config::Value& source);

// Refuses a model that leaves a feature unread, or whose output cannot be what the loss takes.
void check_model(const graph::Graph& graph, const data::DataOptions& data,
                 const config::Value& source);

}  // namespace flotilla::roles
