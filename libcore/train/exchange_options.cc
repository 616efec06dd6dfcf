#include "train/exchange_options.h"

#include <fmt/core.h>

#include <algorithm>

namespace flotilla::train {
namespace {

// A key of the job, which is on if it is not at its default.
struct Knob {
  const config::Value& in(const config::Value& job) const { return job[section][key]; }
  std::string name() const { return fmt::format("{}.{}", section, key); }

  const char* key;
  bool is_on;
  const char* section = "strategy";
};

struct Knobs {
  explicit Knobs(const ExchangeOptions& o, const ExchangeOptions& standard = {})
      : geo{"async_k_step", o.is_geo()},
        merge{"max_merge_var_num", o.merge_size != standard.merge_size},
        queue{"send_queue_size", o.queue_size != standard.queue_size},
        waits{"send_wait_times", o.merge_waits != standard.merge_waits},
        receiver{"independent_recv_thread", o.has_receiver},
        sends{"min_send_grad_num_before_recv", o.sends_before_pull != standard.sends_before_pull},
        senders{"thread_pool_size", o.senders != standard.senders},
        barrier{"use_thread_barrier", o.has_barrier},
        staleness{"max_staleness", o.max_staleness.has_value()},
        downpour{"device_worker", o.is_downpour(), "trainer"},
        puller{"pull_dense",
               o.puller_sleep_ms != standard.puller_sleep_ms ||
                   o.puller_threshold != standard.puller_threshold,
               "trainer"} {}

  std::vector<Knob> of_queue() const { return {merge, queue, waits, receiver, sends, senders}; }

  Knob geo, merge, queue, waits, receiver, sends, senders, barrier, staleness, downpour, puller;
};

}  // namespace

void ExchangeOptions::declare_in_strategy(config::Section& section) {
  section
      .add(
          "async_k_step", geo_steps,
          "Above 0, [geo](strategies.md#geo): a lane trains on its own for so many batches. From 0 "
          "up it means `mode: ps`.")
      .range(-1, 1e5);
  section
      .add("max_merge_var_num", merge_size,
           "The most queued gradients that are summed into one push.")
      .range(1, 4096)
      .keeps_model();
  section.add("send_queue_size", queue_size, "The most gradients in a worker's queue.")
      .range(1, 65536)
      .keeps_model();
  section
      .add("send_wait_times", merge_waits,
           "Waits of 10 ms on an empty queue before a smaller merge is sent.")
      .range(0, 1000)
      .keeps_model();
  section
      .add("independent_recv_thread", has_receiver,
           "Pull the dense weights on a thread and connections of their own, and not after each "
           "push.")
      .keeps_model();
  section
      .add("min_send_grad_num_before_recv", sends_before_pull,
           "That thread pulls once more than so many gradients have left.")
      .range(0, 1e6)
      .keeps_model();
  section.add("thread_pool_size", senders, "Threads that send, each one push at a time.")
      .range(1, 64)
      .keeps_model();
  section
      .add("runtime_split_send_recv", splits,
           "Send a request in frames of 64 KiB, or in 64 if it is larger.")
      .keeps_model();
  section
      .add("use_thread_barrier", has_barrier,
           "Half-asynchronous: a worker's threads meet after each batch, and push their mean.")
      .keeps_model();
  section
      .add("max_staleness", max_staleness,
           "The most batches by which a lane may be ahead of the slowest. Unset: any.")
      .range(0, 1e9)
      .keeps_model();
}

void ExchangeOptions::declare_in_trainer(config::Section& section) {
  section
      .choice("device_worker", device_worker, {"direct", "downpour", "hogwild"},
              "With [`downpour`](trainer.md) threads share one dense copy, and wait for no push. "
              "`hogwild` is that with no pservers. Both mean `mode: ps`.")
      .keeps_model();
  config::Section& inner = section.section("pull_dense", "The thread that refreshes that copy.");
  inner.add("sleep_time_ms", puller_sleep_ms, "The least time between two of its pulls.")
      .range(0, 60000)
      .keeps_model();
  inner
      .add("threshold", puller_threshold,
           "It pulls once each running thread has done so many batches.")
      .range(1, 1e9)
      .keeps_model();
}

const config::Value* ExchangeOptions::asks_for_ps(const config::Value& job) const {
  const Knobs knobs(*this);
  if (geo_steps >= 0) return &knobs.geo.in(job);
  return is_downpour() ? &knobs.downpour.in(job) : nullptr;
}

void ExchangeOptions::resolve(const config::Value& job, bool is_collective, bool is_synchronous) {
  if (geo_steps == 0) geo_steps = -1;
  const Knobs k(*this);
  const auto exclude = [&](const Knob& one, const std::vector<Knob>& others) {
    for (const Knob& other : others) {
      if (one.is_on && other.is_on)
        other.in(job).fail(
            fmt::format("this does not go with {}; remove one of the two", one.name()));
    }
  };
  const auto require = [&](const Knob& one, const Knob& other, const char* value) {
    if (one.is_on && !other.is_on)
      one.in(job).fail(fmt::format("this has an effect only with {} {}; set that, or remove this",
                                   other.name(), value));
  };
  std::vector<Knob> asynchronous = k.of_queue();
  asynchronous.insert(asynchronous.end(), {k.geo, k.barrier, k.staleness, k.downpour});
  for (const Knob& knob : asynchronous) {
    if (!knob.is_on || !is_synchronous) continue;
    knob.in(job).fail(fmt::format(
        "this needs an asynchronous job; {}, or remove this",
        is_collective ? "set strategy.mode: ps in place of mode: collective, the default"
                      : "set strategy.sync: false"));
  }
  exclude(k.geo, {k.barrier, k.downpour});
  exclude(k.geo, k.of_queue());
  exclude(k.barrier, k.of_queue());
  exclude(k.downpour, {k.receiver, k.barrier});
  require(k.waits, k.merge, "above 1");
  require(k.sends, k.receiver, "on");
  require(k.puller, k.downpour, "downpour or hogwild");
}

bool ExchangeOptions::is_queued() const {
  return has_barrier || std::ranges::any_of(Knobs(*this).of_queue(), &Knob::is_on);
}

uint64_t ExchangeOptions::most_merged(size_t threads) const {
  return has_barrier ? threads : static_cast<uint64_t>(std::max(geo_steps, merge_size));
}

}  // namespace flotilla::train
