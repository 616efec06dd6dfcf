// A model of a worker. Its requests are real, and its replica is a hash of the steps that it has
// taken. A synchronous gradient depends on both, so any stale or lost state changes the digest.
#include <cstring>

#include "ps/key_plan.h"
#include "world.h"

namespace flotilla::simulator {
namespace {

constexpr uint64_t kDistinctIds = 301;

class SimulatedWorker final : public Node, public DataPort {
 public:
  SimulatedWorker(World& world, uint16_t port) : Node(world, wire::Role::Worker, port) {}

  void receive(ConnectionId /*from*/, net::Bytes header, net::Bytes payload) override {
    const auto pending = pending_.extract(net::verified<wire::Reply>(header).number());
    if (!pending) return;
    const auto& [round, pulled] = pending.mapped();
    if (!payload.empty()) std::memcpy(pulled, payload.data(), payload.size());
    if (--round->replies == 0) advance(*round);
  }

 private:
  struct Batch {
    size_t lane;
    data::Account account;
    std::unique_ptr<ps::KeyPlan> keys;
    std::vector<float> rows;
  };
  // All lanes of a synchronous worker, or one of an asynchronous one.
  struct Round {
    enum class State { kIdle, kPulling, kPushing, kClosing };

    std::vector<size_t> lanes;
    uint64_t step = 0;
    State state = State::kIdle;
    std::vector<Batch> batches;
    size_t replies = 0;
  };
  struct Sum {
    size_t ranks = 0;
    data::Account account;
  };

  bool is_synchronous() const { return world_.job.strategy.sync; }
  bool has_replica() const { return world_.job.layout.has_any(Home::kWorkers); }

  void perform(const cluster::Message& task) override {
    wire::DoneT done;
    if (task.AsHalt() != nullptr) {
      for (const auto& [connection, peer] : std::exchange(links_, {})) network_.close(connection);
      pending_.clear();
      rounds_.clear();
      is_starting_ = false;
      done.mesh_host = "h";
      done.mesh_port = port_;
    } else if (const wire::CountT* count = task.AsCount();
               count != nullptr && !count->files.empty()) {
      done.files.push_back(std::make_unique<wire::FileCountT>(
          wire::FileCountT{.rows = world_.plan.training().rows()}));
    } else if (const wire::StartT* first = task.AsStart()) {
      return start(*first);
    } else if (task.AsTrain() != nullptr) {
      running_ = rounds_.size();
      for (size_t i = running_; i-- > 0;) begin(rounds_[i]);
      return;
    } else if (const wire::SnapshotT* cut = task.AsSnapshot()) {
      store(*cut, {.replica = replica_});
    } else if (const wire::SaveT* save = task.AsSave()) {
      done.saved.push_back(std::make_unique<wire::SavedPartT>(
          wire::SavedPartT{.number = save->part, .digest_high = replica_}));
    }
    if (replica_formation_ > 0) {
      done.replica = std::make_unique<wire::HoldingT>(
          wire::HoldingT{.formation = replica_formation_, .ledger = ledger_.pack()});
    }
    finish(std::move(done));
  }

  bool connect(const std::vector<std::unique_ptr<wire::EndpointT>>& peers,
               std::vector<ConnectionId>& connections) {
    connections.clear();
    for (const auto& peer : peers) {
      const bool is_own = peer->port == port_;
      connections.push_back(is_own ? 0 : network_.connect(*this, *world_.nodes[peer->port]));
      if (is_own) continue;
      if (connections.back() == 0) {
        lose(*peer);
        return false;
      }
      links_[connections.back()] = *peer;
    }
    return true;
  }

  void start(const wire::StartT& task) {
    start_ = task;
    progress_ = {.formation = formation_};
    if (!connect(task.servers, servers_) || !connect(task.ranks, ranks_)) return;
    map_ = std::make_unique<cluster::ShardMap>(cluster::unpack_sets(task.shards));
    for (const ConnectionId server : servers_) {
      post(network_, server, *this,
           {net::packed(wire::RequestT{.job_id = cluster::formation_id(job_id(), formation_)})});
    }
    const data::Ledger ledger = data::Ledger::unpack(task.ledger);
    for (size_t lane = task.first_lane; lane < task.end_lane; ++lane) {
      if (rounds_.empty() || !is_synchronous())
        rounds_.push_back({.step = ledger.lanes[lane].batches});
      rounds_.back().lanes.push_back(lane);
    }
    if (task.origin != wire::Origin::Kept) replica_ = replica_formation_ = 0;
    if (has_replica() && task.origin == wire::Origin::Checkpoint && task.rank == task.root) {
      const Disk::Checkpoint* stored = open(task.checkpoint);
      if (stored == nullptr) return;
      replica_ = stored->parts.back().replica;
    }
    if (task.shares && task.rank == task.root) {
      tell_ranks([formation = formation_, replica = replica_](SimulatedWorker& other) {
        other.shared_[formation] = replica;
        other.end_start();
      });
    }
    is_starting_ = true;
    end_start();
  }

  void end_start() {
    const bool awaits = start_.shares && start_.rank != start_.root;
    if (!is_starting_ || (awaits && !shared_.contains(formation_))) return;
    is_starting_ = false;
    if (awaits) replica_ = shared_[formation_];
    ledger_ = data::Ledger::unpack(start_.ledger);
    if (has_replica()) replica_formation_ = formation_;
    finish();
  }

  void tell_ranks(const std::function<void(SimulatedWorker&)>& action) {
    for (const ConnectionId rank : ranks_) {
      if (rank == 0) continue;
      network_.send(rank, *this,
                    [action, &other = static_cast<SimulatedWorker&>(network_.peer(rank, *this))] {
                      action(other);
                    });
    }
  }

  Batch read(size_t lane, uint64_t step, bool is_empty) const {
    const data::Order& order = world_.plan.training();
    const uint64_t epoch = step / order.steps_per_epoch();
    std::vector<uint64_t> rows;
    std::vector<uint32_t> sequence;
    if (!is_empty) order.deal(epoch, step % order.steps_per_epoch(), lane, rows, sequence);
    Batch batch{lane, {rows.size()}};
    batch.keys = std::make_unique<ps::KeyPlan>(world_.job.layout, *map_);
    for (uint64_t& row : rows) {
      batch.account.add_row(epoch, row);
      row %= kDistinctIds;
    }
    batch.keys->build(rows.size(), rows.data(), std::vector<uint8_t>(rows.size(), 1).data());
    batch.rows.resize(batch.keys->row_floats());
    return batch;
  }

  void begin(Round& round) {
    const bool goes_on = round.step < start_.furthest[round.lanes[0]] ||
                         round.step < std::min(until_, world_.plan.steps());
    if (!goes_on && !is_synchronous()) return end(round);
    if (goes_on) reach_ = std::max(reach_, round.step + 1);
    round.state = goes_on ? Round::State::kPulling : Round::State::kClosing;
    round.batches.clear();
    for (const size_t lane : round.lanes) round.batches.push_back(read(lane, round.step, !goes_on));
    request(round, wire::Verb::Pull);
  }

  void end(Round& round) {
    round.state = Round::State::kIdle;
    if (--running_ == 0) finish();
  }

  void request(Round& round, wire::Verb verb) {
    for (Batch& batch : round.batches) {
      for (size_t host = 0; host < servers_.size(); ++host) {
        if (!map_->route(host).groups.empty()) request(round, verb, batch, host);
      }
    }
  }

  void request(Round& round, wire::Verb verb, Batch& batch, size_t host) {
    const auto& [groups, primaries] = map_->route(host);
    const bool pushes = verb == wire::Verb::Push;
    wire::RequestT request{.verb = verb,
                           .number = ++requests_,
                           .step = round.step,
                           .lane = static_cast<uint32_t>(batch.lane),
                           .creates_rows = true,
                           .examples = static_cast<uint32_t>(batch.account.examples),
                           .dense_lanes = pushes ? 1U : 0U,
                           .wanted_groups = static_cast<uint32_t>(primaries),
                           .row_sum = batch.account.row_sum};
    std::vector<net::Bytes> payload;
    for (const uint32_t group : groups) {
      request.counts.push_back(batch.keys->keys(group).counts[0]);
      payload.push_back(std::as_bytes(batch.keys->keys(group).ids));
    }
    for (size_t i = 0; pushes && i < groups.size(); ++i) {
      payload.push_back(std::as_bytes(
          std::span(batch.rows).subspan(batch.keys->rows_start(groups[i]), request.counts[i])));
    }
    const float bias = 1;
    if (pushes && !has_replica() && map_->shards_of(host)[0])
      payload.push_back(std::as_bytes(std::span(&bias, 1)));
    pending_[request.number] = {&round, batch.rows.data() + batch.keys->rows_start(groups[0])};
    ++round.replies;
    for (int copies = network_.chance() < world_.duplication ? 2 : 1; copies > 0; --copies) {
      post(network_, servers_[host], *this, {net::packed(request), payload});
    }
  }

  void advance(Round& round) {
    if (round.state == Round::State::kClosing) return end(round);
    if (round.state == Round::State::kPushing) return commit(round);
    data::Account account;
    for (Batch& batch : round.batches) {
      account += batch.account;
      const auto noise = static_cast<float>(draw(replica_ + batch.lane, round.step) % 7);
      for (float& value : batch.rows) value = noise + (is_synchronous() ? 100 * value : 0);
    }
    round.state = Round::State::kPushing;
    request(round, wire::Verb::Push);
    const auto add = [account, key = std::pair(formation_, round.step)](SimulatedWorker& rank) {
      ++rank.sums_[key].ranks;
      rank.sums_[key].account += account;
      if (rank.rounds_.empty()) return;
      Round& own = rank.rounds_[0];
      if (own.state == Round::State::kPushing && own.replies == 0) rank.commit(own);
    };
    if (!has_replica()) return;
    add(*this);
    tell_ranks(add);
  }

  void commit(Round& round) {
    if (has_replica()) {
      const Sum sum = sums_[{formation_, round.step}];
      if (sum.ranks < ranks_.size()) return;
      replica_ = draw(replica_, sum.account.row_sum);
      for (data::Ledger::Lane& lane : ledger_.lanes) ++lane.batches;
      ledger_.lanes[0].account += sum.account;
      ++ledger_.updates;
    }
    for (const Batch& batch : round.batches) {
      ++progress_.batches;
      progress_.examples += batch.account.examples;
    }
    ++round.step;
    begin(round);
  }

  void lose_link(ConnectionId connection) override {
    if (links_.contains(connection)) lose(links_[connection]);
  }

  wire::StartT start_;
  bool is_starting_ = false;
  std::unique_ptr<cluster::ShardMap> map_;
  std::vector<ConnectionId> servers_;
  std::vector<ConnectionId> ranks_;
  std::map<ConnectionId, wire::EndpointT> links_;
  std::deque<Round> rounds_;
  size_t running_ = 0;
  uint64_t requests_ = 0;
  std::map<uint64_t, std::pair<Round*, float*>> pending_;

  uint64_t replica_ = 0;
  uint64_t replica_formation_ = 0;
  data::Ledger ledger_;
  std::map<uint64_t, uint64_t> shared_;                // The root's replica, by formation.
  std::map<std::pair<uint64_t, uint64_t>, Sum> sums_;  // By formation and step.
};

}  // namespace

std::unique_ptr<Node> make_worker(World& world, uint16_t port) {
  return std::make_unique<SimulatedWorker>(world, port);
}

}  // namespace flotilla::simulator
