// How a server applies pushes: at once, or as a synchronous step.
#include <algorithm>
#include <utility>

#include "ps/server.h"

namespace flotilla::ps {

// Fills in all of `push` but the payload, which it returns.
net::BufferPool::Lease Server::take(net::Letter& letter, const wire::RequestT& request,
                                    Push& push) {
  const bool has_dense = request.dense_lanes > 0;
  const size_t rows = row_floats(request.counts, request.whole);
  const size_t dense = request.whole ? store_.dense().whole_size() : store_.dense().size();
  push.counts = request.counts;
  push.dense_lanes = request.dense_lanes;
  push.account = {request.examples, request.bad_rows, request.row_sum};
  push.stats = request.stats;
  push.has_overflowed = request.has_overflowed && options_.scaling;
  const table::Keys pushed =
      keys(letter, push.counts, rows + (has_dense ? dense : 0), request.whole);
  auto payload = letter.payload ? std::move(letter.payload) : buffers_.take(sizeof(float));
  auto* floats = reinterpret_cast<float*>(payload->data() + pushed.ids.size_bytes());
  push.gradient = {request.lane, pushed, floats, has_dense ? floats + rows : nullptr};

  const Pulled& kept = pulled(request);
  if (kept.counts == push.counts && std::ranges::equal(kept.ids, pushed.ids)) {
    push.rows = kept.rows;
    push.gradient.found = push.rows.data();
    push.gradient.moves = kept.moves;
  }
  return payload;
}

// Sets `parts_`. Batches that some host may have already are never merged with others, so a push is
// either all new or all old.
bool Server::is_new(const wire::RequestT& request) {
  parts_.clear();
  for (size_t at = 0; at + Part::kWords <= request.parts.size(); at += Part::kWords)
    parts_.push_back(Part::unpack(std::span(request.parts).subspan(at)));
  if (parts_.empty()) parts_.push_back({request.lane, request.step, 1, arriving_.account});
  size_t new_parts = 0;
  for (const Part& part : parts_) {
    if (part.lane >= options_.lanes || request.dense_lanes == 0 || request.lanes != 1 ||
        request.weight == 0)
      throw net::BadMessage("a push is not for a lane of this job");
    const uint64_t applied = ledger_.lanes[part.lane].batches;
    if (part.step + part.batches <= applied) continue;
    if (part.step != applied && !has_diverged_[part.lane])
      throw net::BadMessage("a push leaves out a batch");
    ++new_parts;
  }
  if (new_parts % parts_.size() != 0) throw net::BadMessage("a push repeats some of its batches");
  return new_parts > 0;
}

void Server::push_at_once(net::Letter& letter, const wire::RequestT& request) {
  const net::BufferPool::Lease payload = take(letter, request, arriving_);
  const Caller caller{letter.from, request.number};
  if (!is_new(request)) return answer(caller, true);
  if (std::ranges::any_of(parts_, [&](const Part& part) { return has_diverged_[part.lane]; }) ||
      (!arriving_.has_overflowed && !store_.stage({&arriving_.gradient, 1}))) {
    for (const Part& part : parts_) has_diverged_[part.lane] = true;
    return answer(caller, false);
  }
  data::Account account;
  for (const Part& part : parts_) account += part.account;
  if (!arriving_.has_overflowed) {
    options_.before_commit();
    request.whole
        ? store_.blend(1 / static_cast<float>(options_.lanes))
        : store_.commit(static_cast<double>(account.examples) / request.weight, position());
  }
  advance_scale(arriving_.has_overflowed, account.examples);
  const uint64_t slowest = reply_to(0).slowest;
  for (const Part& part : parts_) {
    most_lead_ = std::max(most_lead_, part.step - slowest);
    ledger_.lanes[part.lane].batches += part.batches;
    ledger_.lanes[part.lane].account += part.account;
  }
  data::add_words(request.stats, ledger_.stats);
  store_.set_ticks(ledger_.batches());  // Another host may have had them in other merges.
  ledger_.updates = store_.updates();
  heed_calendar(account.examples);
  answer(caller, true);
}

void Server::push_to_step(net::Letter& letter, const wire::RequestT& request) {
  const size_t end_lane = size_t{request.lane} + request.lanes;
  if (request.lanes == 0 || end_lane > options_.lanes)
    throw net::BadMessage("a push is not for a lane of this job");
  net::BufferPool::Lease payload = take(letter, request, arriving_);
  const Caller caller{letter.from, request.number, request.wants_norms};
  if (request.step > step_) {
    throw net::BadMessage("a push is for step {}, but step {} is open", request.step, step_);
  }
  if (request.step < step_) return answer(caller, true);
  if (phase_ != Phase::kCollecting) return answer(caller, phase_ != Phase::kNotFinite);
  unanswered_.push_back(caller);
  if (has_pushed_[request.lane]) return;
  for (size_t lane = request.lane; lane < end_lane; ++lane) {
    if (has_pushed_[lane]) throw net::BadMessage("two pushes hold one lane");
    has_pushed_[lane] = true;
  }
  arriving_.payload = std::move(payload);
  std::swap(pushes_[request.lane], arriving_);
  lanes_in_ += request.lanes;
  if (lanes_in_ == options_.lanes) stage_step();
}

void Server::stage_step() {
  gradients_.clear();
  size_t covered = 0;
  uint64_t examples = 0;
  has_overflowed_ = false;
  for (const Push& push : pushes_) {
    if (!push.payload) continue;  // An earlier lane's push stands for this one.
    if (push.dense_lanes > 0 && push.gradient.lane == covered) covered += push.dense_lanes;
    gradients_.push_back(push.gradient);
    examples += push.account.examples;
    has_overflowed_ |= push.has_overflowed;
  }
  if (covered != options_.lanes) throw net::BadMessage("the dense gradients leave out a lane");
  phase_ = has_overflowed_ ? Phase::kStaged : Phase::kNotFinite;
  if (!has_overflowed_ && store_.stage(gradients_)) {
    store_.begin(static_cast<double>(examples), position());
    measure_from(0);
  }
  for (const Caller caller : unanswered_) answer(caller, phase_ != Phase::kNotFinite);
  unanswered_.clear();
}

// A shard counts in a norm once, on its primary.
void Server::measure_from(size_t stage) {
  for (stage_ = stage; stage_ < optim::kStages; ++stage_) {
    if (!store_.program().measures(static_cast<optim::Stage>(stage_), Home::kShards)) continue;
    norms_[stage_] =
        store_.measure(static_cast<optim::Stage>(stage_), formation_.primaries).words();
    phase_ = Phase::kMeasuring;
    return;
  }
  phase_ = Phase::kStaged;
}

// Every worker sends the same totals, and the first to come count.
void Server::take_totals(const net::Letter& letter, const wire::RequestT& request) {
  const bool is_open = request.step == step_;
  const bool is_awaited = is_open && phase_ == Phase::kMeasuring && request.stage == stage_;
  const bool is_past = request.step < step_ || (is_open && is_staged()) ||
                       (is_open && phase_ == Phase::kMeasuring && request.stage < stage_);
  if (!is_awaited && !is_past) throw net::BadMessage("norms have come out of turn");
  if (is_awaited) {
    totals_.reset(store_.program().slots());
    totals_.add(request.norms);
    store_.settle(static_cast<optim::Stage>(stage_), totals_);
    measure_from(stage_ + 1);
  }
  answer({letter.from, request.number, true}, true, request.stage + 1);
}

void Server::advance_scale(bool has_overflowed, uint64_t examples) {
  if (options_.scaling && examples > 0)
    ledger_.loss_scale.advance(*options_.scaling, has_overflowed);
}

void Server::commit_step() {
  uint64_t examples = 0;
  for (size_t lane = 0; lane < options_.lanes; ++lane) {
    ++ledger_.lanes[lane].batches;
    if (!pushes_[lane].payload) continue;
    ledger_.lanes[lane].account += pushes_[lane].account;
    examples += pushes_[lane].account.examples;
    data::add_words(pushes_[lane].stats, ledger_.stats);
  }
  if (!has_overflowed_) {
    options_.before_commit();
    store_.apply();
  }
  advance_scale(has_overflowed_, examples);
  ledger_.updates = store_.updates();
  ++step_;
  drop_step();
  heed_calendar(examples);
}

// A shrink is part of the step that ends a period, and so is as atomic as that.
void Server::heed_calendar(uint64_t examples) {
  if (examples == 0 && calendar_.skips_empty_steps) return;
  while (store_.period() < calendar_.period_at(ledger_.step())) store_.shrink();
}

void Server::drop_step() {
  store_.unstage();
  for (Push& push : pushes_) push.payload.reset();
  has_pushed_.assign(options_.lanes, false);
  lanes_in_ = 0;
  unanswered_.clear();
  phase_ = Phase::kCollecting;
}

void Server::answer(Caller caller, bool finite, size_t stage) {
  wire::ReplyT reply = reply_to(caller.number);
  reply.finite = finite;
  for (; caller.wants_norms && stage < optim::kStages && reply.norms.empty(); ++stage)
    reply.norms = norms_[stage];
  send_(caller.connection, {net::packed(reply)});
}

}  // namespace flotilla::ps
