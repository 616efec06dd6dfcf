// One suite for both communicators, with each rank a process: communicator_checks mesh|nccl RANKS
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "backend/array.h"
#include "backend/gpu.h"
#include "base/hash.h"
#include "collective/channel.h"
#include "collective/mesh.h"

namespace flotilla {
namespace {

using backend::Term;
using Floats = std::vector<float>;

constexpr size_t kMaxRanks = 8;
constexpr size_t kCommunicators = 2 + kMaxRanks;
constexpr size_t kIdBytes = 128;
constexpr unsigned kPatienceSeconds = 240;

// Memory that all ranks share. It stands for the scheduler.
struct Board {
  std::array<std::atomic<size_t>, 3> arrivals;
  std::array<uint16_t, kMaxRanks> ports;
  std::array<std::array<char, kIdBytes>, kCommunicators> ids;
};

void expect(bool holds, const char* what) {
  if (!holds) throw Error("wrong result: {}", what);
}

// Whole numbers, whose sum is exact in any order.
Floats values_of(size_t rank, size_t count) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<float>(draw(rank, i) % 1000);
  return values;
}

class Rank {
 public:
  Rank(Board& board, bool on_gpu, size_t rank, size_t ranks)
      : board_(board), rank_(rank), ranks_(ranks) {
    on_gpu ? join_nccl() : join_mesh();
    std::vector<size_t> all(ranks);
    std::iota(all.begin(), all.end(), 0);
    all_ = fabric_->join(kCommunicators - 1, all);
  }

  void check_all() {
    for (const size_t count : {1, 1001, 100'003}) {
      check_sums(count);
      check_copies(count);
    }
    check_traffic();
    if (ranks_ % 2 == 0) check_hierarchy();
    check_absent_rank();
  }

 private:
  void meet(size_t round) {
    for (++board_.arrivals.at(round); board_.arrivals.at(round) < ranks_;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void join_mesh() {
    device_ = backend::cpu_device().make_queue();
    auto mesh = std::make_unique<collective::Mesh>(
        collective::Mesh::Options{.formation_id = "test", .max_payload_bytes = 1 << 24}, pulse_,
        [&](net::Network& network, net::Receiver& receiver) {
          board_.ports.at(rank_) = network.listen({"127.0.0.1"}, receiver).port;
        });
    meet(0);
    std::vector<cluster::Peer> peers;
    for (size_t r = 0; r < ranks_; ++r)
      peers.push_back({std::to_string(r), {"127.0.0.1", board_.ports.at(r)}});
    mesh->set_ranks(peers, rank_, ranks_);
    fabric_ = std::move(mesh);
  }

  void join_nccl() {
    backend::set_nccl_defaults("lo", true, true);
    const backend::CudaPlugin& plugin = backend::load_cuda_plugin();
    device_ = plugin.open(rank_ % plugin.cards().size(), false);
    for (auto& id : board_.ids) {
      if (rank_ == 0) plugin.make_nccl_id().copy(id.data(), id.size());
    }
    meet(0);
    backend::NcclOptions options{.rank = rank_};
    for (const auto& id : board_.ids) options.ids.emplace_back(id.data(), id.size());
    fabric_ = plugin.make_nccl(*device_, options, pulse_);
  }

  // What `operation` makes of `values` on the device.
  template <class Operation>
  Floats after(Floats values, const Operation& operation) {
    const backend::Array<float> array(*device_, values.size(), "a test");
    const auto bytes = std::as_writable_bytes(std::span(array.data(), values.size()));
    device_->transfer(array.data(), values.data(), bytes.size());
    const Term term{rank_, 1, array.data()};
    operation(std::span(&term, 1), bytes);
    all_->confirm(*device_);
    device_->transfer(values.data(), array.data(), bytes.size());
    device_->finish();
    return values;
  }

  Floats total(size_t count) const {
    Floats sum(count);
    for (size_t r = 0; r < ranks_; ++r)
      std::ranges::transform(sum, values_of(r, count), sum.begin(), std::plus());
    return sum;
  }

  Floats allreduced(size_t count) {
    return after(values_of(rank_, count),
                 [&](auto terms, auto) { all_->allreduce(*device_, terms, count); });
  }

  void check_sums(size_t count) {
    expect(allreduced(count) == total(count), "allreduce");
    const Floats reduced = after(values_of(rank_, count),
                                 [&](auto terms, auto) { all_->reduce(*device_, terms, count); });
    expect(rank_ != 0 || reduced == total(count), "reduce");
  }

  void check_copies(size_t count) {
    const Floats own = values_of(rank_, count);
    for (size_t root = 0; root < ranks_; ++root) {
      expect(after(own, [&](auto, auto bytes) { all_->broadcast(*device_, bytes, root); }) ==
                 values_of(root, count),
             "broadcast");
    }
    Floats parts(ranks_ * count);
    Floats gathered = parts;
    std::ranges::copy(own, &parts[rank_ * count]);
    for (size_t r = 0; r < ranks_; ++r)
      std::ranges::copy(values_of(r, count), &gathered[r * count]);
    expect(after(parts, [&](auto, auto bytes) { all_->allgather(*device_, bytes); }) == gathered,
           "allgather");
    const Floats passed = after(own, [&](auto, auto bytes) {
      if (rank_ > 0) all_->receive(*device_, bytes, rank_ - 1);
      if (rank_ + 1 < ranks_) all_->send(*device_, bytes, rank_ + 1);
    });
    expect(passed == values_of(0, count), "send and receive");
  }

  void check_traffic() {
    for (const size_t count : {100, 200'000}) {
      const uint64_t before = all_->bytes_sent();
      for (size_t turn = 0; turn < ranks_; ++turn) allreduced(count);
      expect(all_->bytes_sent() - before <= 2 * ranks_ * count * sizeof(float),
             "at most twice the tensor");
    }
  }

  void check_hierarchy() {
    constexpr size_t kCount = 9001;
    collective::Channel channel(*fabric_, {.hierarchical = true, .group_size = 2}, 0, rank_,
                                ranks_);
    const Floats sum = after(values_of(rank_, kCount),
                             [&](auto terms, auto) { channel.allreduce(*device_, terms, kCount); });
    expect(sum == total(kCount), "hierarchical allreduce");
  }

  // The last rank stays away, as a frozen one would. Nobody may take the sum for whole.
  void check_absent_rank() {
    meet(1);
    if (rank_ + 1 < ranks_) {
      const std::jthread verdict([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(300));
        pulse_.cancel();
      });
      bool confirmed = true;
      try {
        allreduced(100'003);
      } catch (const Error&) {
        confirmed = false;
      }
      expect(!confirmed, "a partial sum was confirmed");
    }
    meet(2);
  }

  Board& board_;
  const size_t rank_;
  const size_t ranks_;
  Pulse pulse_;
  std::unique_ptr<backend::Device> device_;
  std::unique_ptr<backend::Fabric> fabric_;
  std::unique_ptr<backend::Communicator> all_;
};

[[noreturn]] void be_rank(Board& board, bool on_gpu, size_t rank, size_t ranks) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::alarm(kPatienceSeconds);
  try {
    Rank(board, on_gpu, rank, ranks).check_all();
  } catch (const std::exception& error) {
    fmt::print(stderr, "rank {}: {}\n", rank, error.what());
    std::_Exit(1);
  }
  std::_Exit(0);
}

int run_ranks(bool on_gpu, size_t ranks) {
  void* memory =
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Board& board = *new (memory) Board{};
  for (size_t rank = 0; rank < ranks; ++rank) {
    if (::fork() == 0) be_rank(board, on_gpu, rank, ranks);
  }
  for (size_t ended = 0; ended < ranks; ++ended) {
    int status = 0;
    if (::wait(&status) < 0 || status != 0) return 1;
  }
  return 0;
}

}  // namespace
}  // namespace flotilla

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const std::vector<std::string> words(argv + 1, argv + argc);
  const size_t ranks = words.size() == 2 ? std::strtoul(words[1].c_str(), nullptr, 10) : 0;
  if (ranks == 0 || ranks > flotilla::kMaxRanks || (words[0] != "mesh" && words[0] != "nccl")) {
    std::fputs("usage: communicator_checks mesh|nccl RANKS, with 1 to 8 ranks\n", stderr);
    return 2;
  }
  return flotilla::run_ranks(words[0] == "nccl", ranks);
}
