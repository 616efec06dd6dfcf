#include "client/link.h"

#include "roles/job/plan.h"
#include "roles/node/ties.h"

namespace flotilla::client {
namespace {

std::unique_ptr<ps::Client> connect(roles::Assignment& own, const wire::StartT& start) {
  const roles::Plan plan(own.job, own.environment.workers, {std::vector<roles::RowCounts>(1)});
  return roles::connect_to_shards(own, own.job.layout, start, plan.horizon(), plan.calendar(0));
}

}  // namespace

Link::Link(roles::Assignment& own, const wire::StartT& start)
    : job_(own.job),
      layout_(job_.layout),
      program_(layout_, job_.optimizers),
      shards_(cluster::unpack_sets(start.shards)),
      keys_(layout_, shards_),
      client_(connect(own, start)) {}

void Link::plan(const Call* call) {
  call != nullptr ? keys_.build(0, nullptr, nullptr, call->items, call->ids.data())
                  : keys_.build(0, nullptr, nullptr);
}

void Link::pull(const Desk::Held& call, size_t lane, uint64_t step) {
  call_ = call;
  plan(call.get());
  call->rows.reset(keys_.row_floats());
  // A host keeps what it finds for the push of that step. A synchronous one would refuse it.
  if (call->kind == Call::Kind::kPrefetch && !job_.strategy.sync) ++step;
  client_->pull(ticket_, keys_,
                {step, call->creates, call->rows.data(),
                 call->wants_dense ? call->dense.data() : nullptr, lane});
  call->places.assign(keys_.places(), keys_.places() + call->ids.size());
  client_->wait(ticket_);
  call_.reset();
}

// Each sighting of an id counts as a show.
void Link::add_up(const Call& call) {
  const float* from = call.rows.data();
  for (size_t i = 0; i < call.ids.size(); ++i) {
    const TableLayout& table = layout_.tables[call.items[i].column];
    const size_t width = table.width - (table.has_counts ? kCountFloats : 0);
    float* to = rows_.data() + keys_.places()[i];
    for (size_t at = 0; at < width; ++at) to[at] += from[at];
    if (table.has_counts) to[width] += 1;
    from += width;
  }
}

void Link::settle_norms(uint64_t step) {
  for (const optim::Stage stage : {optim::Stage::kGradient, optim::Stage::kTrust}) {
    if (!program_.measures(stage)) continue;
    sums_.reset(program_.slots());
    sums_.add(std::exchange(ticket_.norms, {}));
    client_->send_totals(ticket_, step, stage, sums_);
    client_->wait(ticket_, true);
  }
}

// Each push is one example, so the shards divide a step's sum by the workers that gave to it.
// Another program may pull for as long as it likes before it gives, and no pserver is at fault.
void Link::push(const Desk::Held& call, size_t lane, uint64_t step) {
  const bool is_synchronous = job_.strategy.sync;
  call_ = call;
  plan(call.get());
  rows_.reset_to_zeros(keys_.row_floats());
  call ? add_up(*call) : dense_.reset_to_zeros(layout_.dense_size);
  client_->push(ticket_, keys_,
                {.step = step,
                 .lane = lane,
                 .account = {call ? 1U : 0U},
                 .rows = rows_.data(),
                 .dense = call ? call->dense.data() : dense_.data(),
                 .dense_lanes = 1,
                 .wants_norms = is_synchronous && program_.slots() > 0});
  if (!client_->wait(ticket_, is_synchronous))
    throw InputError("the gradients of step {} add up to more than a float holds; scale the loss",
                     step);
  call_.reset();
  if (!is_synchronous) return;
  settle_norms(step);
  plan(nullptr);
  client_->pull(ticket_, keys_, {step + 1, true, rows_.data(), nullptr, lane});
  client_->wait(ticket_, true);
}

void Link::assign(const std::map<size_t, std::vector<float>>& first_values) {
  plan(nullptr);
  rows_.reset(keys_.row_floats());
  dense_.reset(layout_.dense_size);
  client_->pull(ticket_, keys_, {0, false, rows_.data(), dense_.data()});
  client_->wait(ticket_);
  for (const auto& [parameter, values] : first_values)
    std::ranges::copy(values, dense_.data() + layout_.parameters[parameter].offset);
  client_->assign(ticket_, dense_.data());
  client_->wait(ticket_);
}

}  // namespace flotilla::client
