// Collective operations, on memory of the queue's device: over `net` for CPUs, and NCCL for GPUs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backend/device.h"

namespace flotilla::backend {

// What some neighbouring lanes add to a sum. On the CPU they are a subtree of table/sum_order.h.
struct Term {
  size_t lane = 0;
  size_t lanes = 1;
  float* values = nullptr;
};

// Every rank makes the same calls in the same order, from one thread at a time. A call takes its
// turn in `queue`. Its result may be partial, and must not be acted on, until `confirm` returns.
class Communicator {
 public:
  virtual ~Communicator() = default;
  virtual size_t rank() const = 0;
  virtual size_t size() const = 0;

  // Leaves the sum of all ranks' terms in the first, and spoils the others. Lanes rise with the
  // ranks. A GPU has one term.
  virtual void allreduce(const Device& queue, std::span<const Term> terms, size_t count) = 0;
  // On rank 0, returns terms that stand for those of all ranks, and that last until the next call.
  // The first is in the memory of its own first.
  virtual std::span<const Term> reduce(const Device& queue, std::span<const Term> terms,
                                       size_t count) = 0;
  virtual void broadcast(const Device& queue, std::span<std::byte> bytes, size_t root) = 0;
  // `parts` has an equal part for each rank, of which the caller has filled its own.
  virtual void allgather(const Device& queue, std::span<std::byte> parts) = 0;
  // The bytes must last until `confirm`, which may wait for their receive.
  virtual void send(const Device& queue, std::span<const std::byte> bytes, size_t to) = 0;
  virtual void receive(const Device& queue, std::span<std::byte> bytes, size_t from) = 0;

  // Waits for the queue, and throws unless every result so far is whole.
  virtual void confirm(const Device& queue) = 0;
  // For NCCL, which does not say what it sends, the bytes that it was handed.
  virtual uint64_t bytes_sent() const = 0;
};

// What connects the ranks. Its waits end when the node's pulse is cancelled.
class Fabric {
 public:
  virtual ~Fabric() = default;
  // `members` are ranks of the fabric, with the caller's among them. All of them join with the same
  // number, which no other communicator has. The result must not outlive the fabric.
  virtual std::unique_ptr<Communicator> join(size_t number, std::vector<size_t> members) = 0;
  // Ends every operation, for good. Any thread may call it.
  virtual void abort() = 0;
};

}  // namespace flotilla::backend
