// One rank's end of a communicator: a link to each other rank, and a thread that serves them.
//
// Streams are lazy, but a GPU would go on without its host. So when another rank has been waiting
// for a moment, that thread runs this rank's streams as far as the call that it waits for.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "nccl/link.h"
#include "runtime/capture.h"
#include "runtime/stream.h"

namespace stand_in {

// What an ncclUniqueId holds.
struct Identity {
  uint64_t magic;
  uint64_t number;
  int64_t maker_pid;
};

struct Hello {
  int32_t rank, size;
  int32_t pid, card;
  uint64_t host;
};

// The sender is stuck on that communicator, where it has posted this many calls to the receiver.
struct Hold {
  uint64_t communicator = 0;
  uint64_t posted = 0;

  bool operator==(const Hold&) const = default;
};

struct Peer {
  Link link;
  Hello hello{};
  bool greeted = false;
  std::deque<Message> inbox;  // Its calls that none of ours has met yet.
  uint64_t posted = 0, taken = 0;
  bool awaited = false;  // By the call that is running.
  Hold their_hold, our_hold;
};

struct Call {
  Shape shape;
  const char* from;
  char* to;
  int peer;  // Of a send or a receive.
  StreamPtr stream;
};

enum class Phase { kJoining, kReady, kFinalized, kClosed };

struct Communicator {
  Identity identity;
  int rank;
  int device;
  bool blocking;
  std::vector<Peer> peers;  // By rank. This rank is among them, without a link.
  Phase phase = Phase::kJoining;
  ncclResult_t error = ncclSuccess;
  Descriptor doorbell;  // Wakes its thread.

  bool in_progress = false;  // Until the caller has seen it end.
  bool used = false;
  std::vector<Call> unqueued;
  Mark last_call;
  std::vector<std::weak_ptr<Graph>> graphs;  // That have captured its calls.

  int size() const { return static_cast<int>(peers.size()); }
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

// Starts its thread, which first finds the other ranks.
void open(const CommunicatorPtr& communicator);
void wake(const Communicator& communicator);
// Breaks its links and ends its thread. Its queued calls then wait for nobody.
void close(Communicator& communicator);

// Returns `status`, and keeps the reason for ncclGetLastError.
ncclResult_t warn(ncclResult_t status, const std::string& why);
const std::string& last_warning();

}  // namespace stand_in
