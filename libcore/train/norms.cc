#include "train/norms.h"

namespace flotilla::train {

void Norms::settle(const Task& task, const float* gradient, ps::Client::Ticket& ticket) {
  for (const optim::Stage stage : {optim::Stage::kGradient, optim::Stage::kTrust}) {
    const bool on_workers = work_.program.measures(stage, Home::kWorkers);
    const bool in_shards = work_.program.measures(stage, Home::kShards);
    if (!work_.program.measures(stage)) continue;
    sums_.reset(work_.program.slots());
    if (on_workers) work_.replica->measure(stage, gradient, sums_);
    if (work_.gpu_tables() != nullptr && stage == optim::Stage::kGradient)
      work_.replica->measure_tables(task.lookups(), task.d_rows.device(), sums_);
    if (in_shards) {
      sums_.add(ticket.norms);
      ticket.norms.clear();
    }
    if (work_.stages != nullptr) work_.stages->sum_words(sums_.words());
    if (in_shards) {
      work_.client->send_totals(ticket, task.batch().step, stage, sums_);
      work_.client->wait(ticket);
    }
    if (on_workers) work_.replica->settle(stage, sums_);
  }
}

}  // namespace flotilla::train
