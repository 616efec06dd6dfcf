#include "world.h"

namespace flotilla::simulator {

Node::Node(World& world, wire::Role role, uint16_t port)
    : world_(world),
      network_(world.network),
      port_(port),
      join_{.role = role,
            .host = fmt::format("host-{}", port % 5),
            .pid = port,
            .cores = {0},
            .instance = std::to_string(port)} {
  network_.after(0.01 * network_.chance(), this, [this] { beat(); });
}

void Node::send(cluster::Message message) {
  if (line_ == 0) return;
  if (wire::BeatT* beat = message.AsBeat())
    beat->progress = std::make_unique<wire::ProgressT>(progress_);
  auto& scheduler = static_cast<Scheduler&>(network_.peer(line_, *this));
  const bool may_repeat = message.AsDone() == nullptr && message.AsJoin() == nullptr;
  for (int copies = may_repeat && network_.chance() < world_.duplication ? 2 : 1; copies > 0;
       --copies) {
    network_.send(line_, *this,
                  [&scheduler, line = line_, message] { scheduler.hear(line, message); });
  }
}

void Node::beat() {
  constexpr double kInterval = 0.1;
  if (network_.now() - std::exchange(woke_at_, network_.now()) >
      world_.job.cluster.suspension_limit())
    heard_at_ = woke_at_;
  if (line_ != 0 && network_.now() - heard_at_ > world_.job.cluster.silence_limit())
    lose_scheduler();
  if (line_ == 0) {
    line_ = network_.connect(*this, *world_.schedulers.back());
    heard_at_ = network_.now();
    tell(join_);
  }
  wire::BeatT beat;
  beat.pulse = ++beats_;
  tell(std::move(beat));
  tick();
  network_.after(kInterval, this, [this] { this->beat(); });
}

void Node::lose_scheduler() {
  network_.close(std::exchange(line_, 0));
  if (is_training_) take(cluster::message(wire::TrainT{.until = UINT64_MAX}));
}

void Node::closed(ConnectionId connection) {
  connection == line_ ? lose_scheduler() : lose_link(connection);
}

void Node::hear(ConnectionId from, const cluster::Message& message) {
  if (from != line_) return;
  heard_at_ = network_.now();
  if (const wire::WelcomeT* welcome = message.AsWelcome()) {
    join_.job_id = welcome->job_id;
    join_.name = welcome->name;
    join_.was_spare = welcome->spare;
    const bool serves = role() == wire::Role::Server;
    tell(wire::ReadyT{.threads = 1,
                      .host = "h",
                      .port = port_,
                      .file_bytes = {100},
                      .train_files = 1,
                      .serves = serves});
  } else if (const wire::StopT* stop = message.AsStop()) {
    world_.kill(*this, stop->outcome != wire::Outcome::Finished);
  } else if (message.AsHold() != nullptr) {
    until_ = 0;
    tell(wire::HeldT{.formation = formation_, .reach = reach_});
  } else if (message.AsEcho() == nullptr) {
    take(message);
  }
}

void Node::take(const cluster::Message& task) {
  if (const wire::HaltT* halt = task.AsHalt()) {
    formation_ = halt->formation;
    until_ = reach_ = 0;
    tasks_.clear();
  } else {
    join_.was_spare = false;
  }
  if (const wire::TrainT* train = task.AsTrain()) until_ = train->until;
  if (task.AsSnapshot() == nullptr) is_training_ = task.AsTrain() != nullptr;
  tasks_.push_back(task);
  if (tasks_.size() == 1) perform(task);
}

void Node::finish(wire::DoneT done) {
  done.formation = formation_;
  done.progress = std::make_unique<wire::ProgressT>(progress_);
  tell(std::move(done));
  tasks_.pop_front();
  if (!tasks_.empty()) perform(cluster::Message(tasks_.front()));
}

void Node::lose(const wire::EndpointT& peer) {
  // The real daemons go on calling for a while.
  network_.after(0.2, this, [this, name = peer.name, formation = formation_] {
    tell(wire::FailureT{.formation = formation, .message = "lost " + name, .culprit = name});
  });
}

const Disk::Checkpoint* Node::open(const std::string& name) {
  const Disk::Checkpoint& stored = world_.disk.checkpoints.at(name);
  if (!stored.is_damaged) return &stored;
  tell(wire::FailureT{.formation = formation_, .is_damage = true, .message = name + " is damaged"});
  return nullptr;
}

void Node::store(const wire::SnapshotT& task, Disk::Part part) {
  network_.after(0.05 * network_.chance(), this, [this, task, part = std::move(part)] {
    if (!world_.disk.is_full) world_.disk.unfinished[task.folder][task.part] = part;
    tell(wire::SavedT{
        .folder = task.folder, .part = task.part, .error = world_.disk.is_full ? "full" : ""});
  });
}

void DataPort::post(Network& network, ConnectionId to, Process& from,
                    const net::Outgoing& message) {
  std::vector<std::byte> payload;
  for (const net::Bytes part : message.payload)
    payload.insert(payload.end(), part.begin(), part.end());
  auto& port = dynamic_cast<DataPort&>(network.peer(to, from));
  network.send(to, from,
               [&port, to, header = std::vector(message.header.begin(), message.header.end()),
                payload] { port.receive(to, header, payload); });
}

}  // namespace flotilla::simulator
