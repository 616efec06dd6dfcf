#include "train/exchange.h"

namespace flotilla::train {

void refuse_diverged(std::string_view what, uint64_t step, bool is_named) {
  throw InputError(
      "the {} is NaN or infinite at step {}; lower optimizer.learning_rate, or scale the dense "
      "columns and the label{}",
      what, step + 1, is_named ? "" : " (trainer.check_nan finds where it starts)");
}

}  // namespace flotilla::train
