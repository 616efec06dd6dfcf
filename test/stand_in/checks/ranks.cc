// Mistakes with NCCL. The ranks are threads, each on its own device.
#include <nccl.h>

#include <array>
#include <atomic>
#include <chrono>
#include <latch>
#include <thread>

#include "kit.h"

namespace checks {
namespace {

constexpr int kRanks = 3;
constexpr float kTotal = 1 + 2 + 3;

ncclResult_t settle(ncclComm_t communicator, ncclResult_t status) {
  while (status == ncclInProgress) {
    std::this_thread::yield();
    must(ncclCommGetAsyncError(communicator, &status));
  }
  return status;
}

struct Rank {
  int number;
  bool planted;
  std::latch& everyone;
  std::array<ncclComm_t, 2> communicators{};
  std::array<cudaStream_t, 2> streams{new_stream(), new_stream()};
  std::array<float*, 2> data{filled(number + 1, streams[0]), filled(number + 1, streams[0])};

  bool errs() const { return planted && number == 1; }
  void sum(int which, cudaStream_t stream, int count = kCount) const {
    must(settle(communicators[which], ncclAllReduce(data[which], data[which], count, ncclFloat,
                                                    ncclSum, communicators[which], stream)));
  }
};

template <bool (*kBody)(Rank&)>
bool on_ranks(bool planted) {
  std::array<ncclUniqueId, 2> ids{};
  for (ncclUniqueId& id : ids) must(ncclGetUniqueId(&id));
  std::atomic<bool> right = true;
  std::latch everyone(kRanks);
  std::vector<std::thread> threads(kRanks);
  for (int number = 0; number < kRanks; ++number) {
    threads[number] = std::thread([&, number] {
      must(cudaSetDevice(number));
      Rank rank{number, planted, everyone};
      for (const int which : {0, 1}) {
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.blocking = 0;
        ncclComm_t& joining = rank.communicators[which];
        const auto status = ncclCommInitRankConfig(&joining, kRanks, ids[which], number, &config);
        must(settle(joining, status));
      }
      if (!kBody(rank)) right = false;
      for (ncclComm_t communicator : rank.communicators) must(ncclCommDestroy(communicator));
    });
  }
  for (std::thread& thread : threads) thread.join();
  return right;
}

bool call_order(Rank& rank) {
  ncclComm_t communicator = rank.communicators[0];
  float* data = rank.data[1];
  if (rank.errs()) rank.sum(0, rank.streams[0]);
  must(settle(communicator, ncclReduce(data, data, kCount, ncclFloat, ncclSum, 2, communicator,
                                       rank.streams[0])));
  if (!rank.errs()) rank.sum(0, rank.streams[0]);
  return holds(rank.data[0], kTotal, rank.streams[0]) &&
         holds(data, rank.number == 2 ? kTotal : rank.number + 1, rank.streams[0]);
}

bool communicator_order(Rank& rank) {
  for (const int which : {0, 1}) rank.sum(rank.errs() ? 1 - which : which, rank.streams[0]);
  return holds(rank.data[0], kTotal, rank.streams[0]);
}

// Rank 1 waits for its streams in the other order, and rank 2 only after the others have finished.
bool counts(Rank& rank) {
  for (const int which : {0, 1}) rank.sum(which, rank.streams[which], kCount - rank.errs());
  if (rank.number == 2) rank.everyone.arrive_and_wait();
  const int first = rank.number % 2;
  const bool right = holds(rank.data[first], kTotal, rank.streams[first]) &&
                     holds(rank.data[1 - first], kTotal, rank.streams[1 - first]);
  if (rank.number != 2) rank.everyone.count_down();
  return right;
}

// Outside a group, each rank's send waits for the other's receive.
bool send_and_receive(Rank& rank) {
  ncclComm_t communicator = rank.communicators[0];
  if (rank.number == 2) return true;
  const int other = 1 - rank.number;
  if (!rank.planted) must(ncclGroupStart());
  must(settle(communicator,
              ncclSend(rank.data[0], kBytes, ncclChar, other, communicator, rank.streams[0])));
  must(settle(communicator,
              ncclRecv(rank.data[1], kBytes, ncclChar, other, communicator, rank.streams[0])));
  if (!rank.planted) must(settle(communicator, ncclGroupEnd()));
  return holds(rank.data[1], other + 1, rank.streams[0]);
}

// Rank 2 never calls, and the others abort. The mistake is to trust the sum.
bool aborted(Rank& rank) {
  bool right = true;
  if (rank.number != 2) {
    for (const int which : {0, 1}) rank.sum(which, rank.streams[which]);
    const std::jthread watchdog([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      must(ncclGroupStart());
      for (ncclComm_t& each : rank.communicators) must(ncclCommAbort(std::exchange(each, nullptr)));
      must(ncclGroupEnd());
    });
    right = holds(rank.data[0], kTotal, rank.streams[0]) == rank.planted;
  }
  rank.everyone.arrive_and_wait();
  return right;
}

}  // namespace

Checks nccl_checks() {
  return {{"call_order", on_ranks<call_order>},
          {"communicator_order", on_ranks<communicator_order>},
          {"counts", on_ranks<counts>},
          {"send_and_receive", on_ranks<send_and_receive>},
          {"aborted", on_ranks<aborted>}};
}

}  // namespace checks
