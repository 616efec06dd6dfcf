#pragma once

#include "train/workplace.h"

namespace flotilla::train {

// Leaves the sum over all lanes of the job in the first of this worker's terms, and spoils the
// others. Every worker calls it at the same point of a step.
void sum_over_lanes(const Workplace& work, std::span<backend::Term> terms, size_t count);

}  // namespace flotilla::train
