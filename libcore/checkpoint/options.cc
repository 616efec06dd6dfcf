#include "checkpoint/options.h"

namespace flotilla::checkpoint {

void CheckpointOptions::declare(config::Section& section) {
  section
      .add("every_steps", every_steps,
           "Steps between checkpoints. One is skipped if the last is still being written.")
      .range(1, 1e15)
      .keeps_model();
  section
      .add("every_seconds", every_seconds,
           "Seconds between checkpoints, or 0 for none by the clock.")
      .range(0, 1e9)
      .keeps_model();
  section.add("keep_last", keep_last, "How many checkpoints are kept.").range(1, 1e6).keeps_model();
  section
      .add("at_end", at_end,
           "Take one after the last step too, so that the run can go on for more epochs.")
      .keeps_model();
  section
      .add("full_every", full_every,
           "One in so many is whole, and the others have only the rows that have changed. Unset: "
           "1, or with [dated data](daily.md) 8.")
      .range(1, 1000)
      .keeps_model();
  section
      .add("keep_passes", keep_passes,
           "With dated data, of how many passes the last checkpoint is kept, for `rollback`. "
           "Unset: 7.")
      .range(0, 1e6)
      .keeps_model();
}

}  // namespace flotilla::checkpoint
