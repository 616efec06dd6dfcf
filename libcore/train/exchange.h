#pragma once

#include <memory>

#include "train/feeder.h"

namespace flotilla::train {

// A crew's way to the parameters in shards. This one pulls and pushes for each batch. The
// asynchronous strategies derive from it, and so plug into the one loop.
class Exchange {
 public:
  using Ticket = ps::Client::Ticket;

  explicit Exchange(const Workplace& workplace) : work(workplace) {}
  virtual ~Exchange() = default;

  // Whether it holds batches, which must be trained whatever the gate says.
  virtual bool holds_batches() const { return false; }
  virtual std::unique_ptr<Batch> take(Feeder& feeder) { return feeder.take(); }

  virtual void pull(Ticket& ticket, const Batch& batch, const ps::Client::Pull& pull) {
    work.client->pull(ticket, *batch.keys, pull);
  }
  // Waits for the pulls. If the dense weights are not where those asked for them, it returns where
  // they are until the next call.
  virtual const float* receive(Ticket& ticket) {
    work.client->wait(ticket);
    return nullptr;
  }
  virtual void push(Ticket& ticket, const Batch& batch, const ps::Client::Push& push) {
    work.client->push(ticket, *batch.keys, push);
  }
  // The crew has no round under way. Returns once all that it has pushed has been applied.
  virtual void rest() {}

 protected:
  const Workplace& work;
};

// Throws the InputError that ends a job whose numbers are no longer finite.
[[noreturn]] void refuse_diverged(std::string_view what, uint64_t step, bool is_named = false);

}  // namespace flotilla::train
