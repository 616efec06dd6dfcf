// The one file that knows NCCL.
#include <nccl.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <thread>

#include "backend/cuda/parts.h"
#include "base/host.h"
#include "base/pulse.h"

namespace flotilla::backend::cuda {
namespace {

constexpr double kSpinSeconds = 0.005;
constexpr std::chrono::microseconds kPollInterval{200};
constexpr std::chrono::milliseconds kWatchInterval{20};
constexpr std::chrono::milliseconds kCallPatience{200};

std::string describe(ncclResult_t status) {
  return fmt::format("NCCL failed: {} ({}); set NCCL_DEBUG=WARN to see more",
                     ncclGetErrorString(status), ncclGetLastError(nullptr));
}

// NCCL does not notice every loss, and cannot name one. So a thread waits for the scheduler's
// verdict, which cancels the pulse, and aborts then. That frees whatever waits on a stream.
class Nccl final : public Fabric {
 public:
  Nccl(int card, NcclOptions options, Pulse& pulse)
      : card_(card), options_(std::move(options)), pulse_(pulse), watcher_([this] { watch(); }) {}

  ~Nccl() override {
    abort();
    watcher_.join();
  }

  std::unique_ptr<Communicator> join(size_t number, std::vector<size_t> members) override;

  // All in one group, since stuck communicators that are aborted in turn hang.
  void abort() override {
    std::call_once(aborting_, [&] {
      aborted_ = true;
      // A call that does not return by itself is freed by the abort.
      const std::unique_lock calls(calling_, std::chrono::system_clock::now() + kCallPatience);
      const std::lock_guard lock(mutex_);
      cudaSetDevice(card_);
      ncclGroupStart();
      for (ncclComm_t comm : comms_) ncclCommAbort(comm);
      ncclGroupEnd();
    });
  }

  // Makes a call, and follows it until its work is in its stream. A peer's loss is left to the
  // watcher.
  template <class Call>
  void call(const ncclComm_t& comm, const Call& start) {
    ncclResult_t status = unless_aborted(start);
    const double since = monotonic_seconds();
    while (status == ncclInProgress || (status == ncclRemoteError && comm != nullptr)) {
      if (monotonic_seconds() - since > options_.connect_seconds) {
        throw Error(
            "NCCL has not reached the other workers in {} s; check the firewalls and "
            "NCCL_SOCKET_IFNAME, or raise cluster.join_timeout",
            options_.connect_seconds);
      }
      pause(since);
      const ncclResult_t state = unless_aborted([&] { return state_of(comm); });
      if (status == ncclRemoteError && state == ncclSuccess) break;
      status = state;
    }
    if (status != ncclSuccess) throw Error("{}", describe(status));
  }

  // After an abort the stream reports success over a partial sum.
  void confirm(ncclComm_t comm, const Device& queue) {
    cudaStream_t stream = CudaDevice::of(queue).stream();
    for (const double since = monotonic_seconds(); cudaStreamQuery(stream) == cudaErrorNotReady;)
      pause(since);
    queue.finish();
    call(comm, [&] { return state_of(comm); });
  }

 private:
  // Between two polls. It tells the scheduler that a standstill here is another rank's fault.
  void pause(double since) {
    if (monotonic_seconds() - since < kSpinSeconds) return std::this_thread::yield();
    const Pulse::Wait wait(pulse_, Pulse::kSomePeer);
    std::this_thread::sleep_for(kPollInterval);
  }

  static ncclResult_t state_of(ncclComm_t comm) {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t status = ncclCommGetAsyncError(comm, &state);
    return status != ncclSuccess ? status : state;
  }

  template <class Call>
  ncclResult_t unless_aborted(const Call& action) {
    const std::lock_guard calls(calling_);
    if (!aborted_) return action();
    const std::lock_guard lock(mutex_);
    if (!failure_.empty()) throw Error("{}", failure_);
    throw Cancelled();
  }

  void watch() {
    name_thread("nccl watch");
    double deadline = HUGE_VAL;
    while (!aborted_ && !pulse_.is_cancelled() && monotonic_seconds() < deadline) {
      std::this_thread::sleep_for(kWatchInterval);
      const std::unique_lock calls(calling_, std::try_to_lock);
      const std::lock_guard lock(mutex_);
      for (size_t i = 0; calls && !aborted_ && failure_.empty() && i < comms_.size(); ++i) {
        const ncclResult_t state = state_of(comms_[i]);
        if (state == ncclSuccess || state == ncclInProgress) continue;
        failure_ = describe(state);
        deadline = monotonic_seconds() + options_.patience_seconds;
      }
    }
    abort();
  }

  const int card_;
  const NcclOptions options_;
  Pulse& pulse_;
  std::timed_mutex calling_;  // NCCL takes one call at a time. Locked before `mutex_`.
  std::mutex mutex_;
  std::vector<ncclComm_t> comms_;
  std::string failure_;
  std::atomic<bool> aborted_{false};
  std::once_flag aborting_;
  std::thread watcher_;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Nccl& nccl, ncclComm_t comm, size_t rank, size_t size)
      : nccl_(nccl), comm_(comm), rank_(rank), size_(size) {}

  size_t rank() const override { return rank_; }
  size_t size() const override { return size_; }

  void allreduce(const Device& queue, std::span<const Term> terms, size_t count) override {
    invariant(terms.size() == 1);
    float* values = terms[0].values;
    call(queue, count * sizeof(float), ncclAllReduce, values, values, count, ncclFloat, ncclSum);
  }

  std::span<const Term> reduce(const Device& queue, std::span<const Term> terms,
                               size_t count) override {
    invariant(terms.size() == 1);
    float* values = terms[0].values;
    call(queue, count * sizeof(float), ncclReduce, values, values, count, ncclFloat, ncclSum, 0);
    return terms;
  }

  void broadcast(const Device& queue, std::span<std::byte> bytes, size_t root) override {
    call(queue, root == rank_ ? bytes.size() : 0, ncclBroadcast, bytes.data(), bytes.data(),
         bytes.size(), ncclChar, static_cast<int>(root));
  }

  void allgather(const Device& queue, std::span<std::byte> parts) override {
    const size_t each = parts.size() / size_;
    call(queue, each, ncclAllGather, parts.data() + rank_ * each, parts.data(), each, ncclChar);
  }

  void send(const Device& queue, std::span<const std::byte> bytes, size_t to) override {
    call(queue, bytes.size(), ncclSend, bytes.data(), bytes.size(), ncclChar, static_cast<int>(to));
  }

  void receive(const Device& queue, std::span<std::byte> bytes, size_t from) override {
    call(queue, 0, ncclRecv, bytes.data(), bytes.size(), ncclChar, static_cast<int>(from));
  }

  void confirm(const Device& queue) override { nccl_.confirm(comm_, queue); }
  uint64_t bytes_sent() const override { return bytes_sent_; }

 private:
  template <class Function, class... Arguments>
  void call(const Device& queue, size_t bytes, Function function, Arguments... arguments) {
    cudaStream_t stream = CudaDevice::of(queue).stream();
    nccl_.call(comm_, [&] { return function(arguments..., comm_, stream); });
    bytes_sent_ += bytes;
  }

  Nccl& nccl_;
  ncclComm_t comm_;
  const size_t rank_;
  const size_t size_;
  uint64_t bytes_sent_ = 0;
};

// Non-blocking, so that no call waits for a rank that never comes.
std::unique_ptr<Communicator> Nccl::join(size_t number, std::vector<size_t> members) {
  ncclUniqueId id{};
  if (number >= options_.ids.size() || options_.ids[number].size() != sizeof id) {
    throw Error("the scheduler sent no id for NCCL communicator {}", number);
  }
  std::memcpy(&id, options_.ids[number].data(), sizeof id);
  const auto rank =
      static_cast<size_t>(std::ranges::find(members, options_.rank) - members.begin());
  select(card_);
  ncclComm_t comm = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  call(comm, [&] {
    const ncclResult_t status = ncclCommInitRankConfig(&comm, static_cast<int>(members.size()), id,
                                                       static_cast<int>(rank), &config);
    const std::lock_guard lock(mutex_);
    if (comm != nullptr) comms_.push_back(comm);
    return status;
  });
  pulse_.beat();
  return std::make_unique<NcclCommunicator>(*this, comm, rank, members.size());
}

}  // namespace

std::string make_nccl_id() {
  ncclUniqueId id{};
  const ncclResult_t status = ncclGetUniqueId(&id);
  if (status != ncclSuccess) throw Error("{}", describe(status));
  return {id.internal, sizeof id.internal};
}

std::unique_ptr<Fabric> make_nccl(const CudaDevice& device, const NcclOptions& options,
                                  Pulse& pulse) {
  return std::make_unique<Nccl>(device.card(), options, pulse);
}

}  // namespace flotilla::backend::cuda
