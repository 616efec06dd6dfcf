// The one loop that trains and evaluates: take batches, pull, compute, push, commit.
#pragma once

#include "train/metrics.h"
#include "train/workplace.h"

namespace flotilla::train {

// Both return when the worker's lanes are at the end of the pass. If they throw, the client and
// the reducer have been aborted.

// On return every gradient of this worker has been applied.
void train(const Workplace& workplace, const Pass& pass);

// It neither creates nor changes a row. `trained_steps` is the step at which the model stands.
Metrics evaluate(const Workplace& workplace, const Pass& pass, uint64_t trained_steps);

}  // namespace flotilla::train
