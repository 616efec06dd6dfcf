// A call sends one message to each rank that takes part, with its data if that rank needs it, and
// ends when it has one from each. So the ranks see each other's calls, and can compare them.
#include "nccl/exchange.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "runtime/counts.h"
#include "runtime/memory.h"
#include "runtime/process.h"

namespace stand_in {
namespace {

using Parts = std::vector<std::optional<Message>>;  // By rank.

bool is_collective(Kind kind) {
  return kind != Kind::kSend && kind != Kind::kRecv;
}

bool involves(const Call& call, int rank) {
  return is_collective(call.shape.kind) || call.peer == rank;
}

// What the other rank must have called.
Shape counterpart(Shape shape) {
  if (!is_collective(shape.kind))
    shape.kind = shape.kind == Kind::kSend ? Kind::kRecv : Kind::kSend;
  return shape;
}

std::string describe(const Shape& shape) {
  const auto name = [&] {
    switch (shape.kind) {
      case Kind::kAllReduce:
        return std::string("ncclAllReduce");
      case Kind::kReduce:
        return fmt::format("ncclReduce to rank {}", shape.root);
      case Kind::kBroadcast:
        return fmt::format("ncclBroadcast from rank {}", shape.root);
      case Kind::kAllGather:
        return std::string("ncclAllGather");
      default:
        return std::string(shape.kind == Kind::kSend ? "ncclSend" : "ncclRecv");
    }
  };
  return fmt::format("{} ({} bytes of type {})", name(), shape.bytes, shape.type);
}

// As in a ring, each slice of the buffer starts its sum at another rank. So all ranks get the same
// bits, but an element's bits depend on the length of the buffer.
void add_up(const Parts& parts, float* sums, size_t count) {
  const size_t ranks = parts.size();
  for (size_t slice = 0; slice < ranks; ++slice) {
    const size_t begin = count * slice / ranks, end = count * (slice + 1) / ranks;
    bool first = true;
    for (size_t step = 1; step <= ranks; ++step) {
      const std::optional<Message>& part = parts[(slice + step) % ranks];
      if (!part) continue;
      const auto* terms = reinterpret_cast<const float*>(part->payload.data());
      for (size_t i = begin; i < end; ++i) sums[i] = first ? terms[i] : sums[i] + terms[i];
      first = false;
    }
  }
}

class Exchange {
 public:
  Exchange(CommunicatorPtr communicator, std::vector<Call> calls)
      : owner_(std::move(communicator)), calls_(std::move(calls)) {}

  bool operator()() {
    if (parts_.empty() && !start()) return true;
    bool complete = true;
    for (int rank = 0; rank < owner_->size(); ++rank) complete &= collect_from(rank);
    // After an abort it succeeds with what has come.
    if (!complete && owner_->phase != Phase::kClosed) return false;
    for (size_t i = 0; i < calls_.size(); ++i) store(calls_[i], parts_[i]);
    return true;
  }

 private:
  // False after a fault.
  bool start() {
    parts_.assign(calls_.size(), Parts(owner_->size()));
    for (const Call& call : calls_) {
      if (!expose(call.from, bytes_read(call, *owner_))) return false;
      for (int rank = 0; rank < owner_->size(); ++rank) {
        if (involves(call, rank)) post(call, rank);
      }
    }
    for (Peer& peer : owner_->peers) {
      peer.link.flush();
      if (!peer.link.flushed()) wake(*owner_);
    }
    return true;
  }

  void post(const Call& call, int rank) {
    const bool needed = call.shape.kind != Kind::kReduce || rank == call.shape.root;
    const std::span data(call.from, needed ? bytes_read(call, *owner_) : 0);
    Peer& peer = owner_->peers[rank];
    ++peer.posted;
    if (rank == owner_->rank) {
      peer.inbox.push_back({call.shape, {data.begin(), data.end()}});
    } else {
      peer.link.post(call.shape, data);
    }
  }

  std::optional<Message> take(const Call& call, int rank) {
    Peer& peer = owner_->peers[rank];
    const Shape wanted = counterpart(call.shape);
    const auto found = std::ranges::find_if(peer.inbox, [&](const Message& message) {
      const Kind kind = message.shape.kind;
      return is_collective(wanted.kind) ? is_collective(kind) : kind == wanted.kind;
    });
    if (found == peer.inbox.end()) return std::nullopt;
    if (found->shape != wanted) disagree(call, rank, found->shape);
    Message message = std::move(*found);
    peer.inbox.erase(found);
    ++peer.taken;
    return message;
  }

  // Whether nothing more is to come from this rank, or to go to it.
  bool collect_from(int rank) {
    const Call* unmet = nullptr;
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (!involves(calls_[i], rank) || parts_[i][rank]) continue;
      parts_[i][rank] = take(calls_[i], rank);
      if (!parts_[i][rank]) unmet = &calls_[i];
    }
    Peer& peer = owner_->peers[rank];
    peer.awaited = unmet != nullptr;
    if (unmet == nullptr) return peer.link.flushed() || peer.link.broken();
    if (owner_->phase == Phase::kClosed) return false;

    // That rank cannot go on before we have met a call that we have not got to.
    if (!peer.inbox.empty()) disagree(*unmet, rank, peer.inbox.front().shape);
    if (rank == owner_->rank)
      die(describe(unmet->shape) + " with itself has no match in its group");
    // In a collective, only its neighbours in the ring notice that a rank has gone.
    const int distance = std::abs(rank - owner_->rank);
    const bool adjacent = distance == 1 || distance == owner_->size() - 1;
    if (peer.link.broken() && (adjacent || !is_collective(unmet->shape.kind)) &&
        owner_->error == ncclSuccess) {
      owner_->error = warn(ncclRemoteError, fmt::format("rank {} closed its connection", rank));
    }
    return false;
  }

  [[noreturn]] void disagree(const Call& call, int rank, const Shape& theirs) const {
    die(fmt::format("the ranks disagree: rank {} calls {} where rank {} calls {}", owner_->rank,
                    describe(call.shape), rank, describe(theirs)));
  }

  void store(const Call& call, const Parts& parts) const {
    const size_t bytes = bytes_written(call, *owner_);
    if (bytes == 0 || !expose(call.to, bytes)) return;
    if (call.shape.kind == Kind::kAllReduce || call.shape.kind == Kind::kReduce) {
      return add_up(parts, reinterpret_cast<float*>(call.to), bytes / sizeof(float));
    }
    for (size_t rank = 0; rank < parts.size(); ++rank) {
      const std::optional<Message>& part = parts[rank];
      const size_t offset = call.shape.kind == Kind::kAllGather ? rank * call.shape.bytes : 0;
      if (part) std::ranges::copy(part->payload, call.to + offset);
    }
  }

  CommunicatorPtr owner_;
  std::vector<Call> calls_;
  std::vector<Parts> parts_;  // By call. Empty until it has started.
};

}  // namespace

ncclResult_t queue_calls(const CommunicatorPtr& communicator, std::vector<Call> calls) {
  // A group runs on its first stream, which the others meet before and after.
  const StreamPtr stream = calls[0].stream;
  std::vector<StreamPtr> others;
  for (Call& call : calls) {
    if (call.stream != stream) others.push_back(call.stream);
    if (call.stream != stream && (stream->capture || call.stream->capture)) {
      die("capturing a group on several streams is not implemented");
    }
    if (stream->capture) add_one(&Counts::captured_nccl_calls);
    call.stream = nullptr;
  }
  if (stream->capture) {
    communicator->graphs.push_back(stream->capture->graph);
  } else if (communicator->last_call.stream != stream) {
    push(*stream, {.after = communicator->last_call});
  }
  for (const StreamPtr& other : others) push(*stream, {.after = end_of(other)});
  const cudaError_t status = enqueue(
      stream, {.attempt = Exchange(communicator, std::move(calls)), .owner = communicator.get()});
  for (const StreamPtr& other : others) push(*other, {.after = end_of(stream)});
  if (!stream->capture) communicator->last_call = end_of(stream);
  return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

size_t bytes_read(const Call& call, const Communicator& communicator) {
  const auto& [kind, bytes, type, root] = call.shape;
  return kind == Kind::kRecv || (kind == Kind::kBroadcast && root != communicator.rank) ? 0 : bytes;
}

size_t bytes_written(const Call& call, const Communicator& communicator) {
  const auto& [kind, bytes, type, root] = call.shape;
  if (kind == Kind::kAllGather) return bytes * communicator.size();
  return kind == Kind::kSend || (kind == Kind::kReduce && root != communicator.rank) ? 0 : bytes;
}

}  // namespace stand_in
