#include "world.h"

#include "../testing.h"

namespace flotilla::simulator {
namespace {

constexpr size_t kBatchRows = 2;

roles::Job make_job(size_t lanes, std::vector<std::string> settings) {
  settings.insert(
      settings.begin(),
      {"data.sparse=[a]", "model.preset=lr", "cluster={node_timeout: 2, progress_timeout: 1000}",
       fmt::format("trainer={{lanes: {}, batch_size: {}, epochs: 2, shuffle: false}}", lanes,
                   kBatchRows)});
  return roles::Job::load({{}, settings});
}

roles::EarlierRun find_earlier_run(World& world) {
  const Disk& disk = world.disk;
  const roles::Journal fresh{.job_id = std::to_string(world.schedulers.size()),
                             .recoveries = disk.summary.recoveries,
                             .steps_redone = disk.summary.steps_redone};
  roles::EarlierRun earlier{.journal = disk.journal.value_or(fresh),
                            .was_cut_off = disk.journal.has_value()};
  if (disk.model) earlier.trained = disk.summary;
  for (const auto& [name, stored] : disk.checkpoints)
    earlier.checkpoints.push_back(stored.manifest);
  return earlier;
}

}  // namespace

World::World(uint64_t seed, cluster::Size cluster, size_t lanes, size_t steps,
             std::vector<std::string> settings)
    : network(seed),
      size(cluster),
      job(make_job(lanes, std::move(settings))),
      plan(job, lanes, {.disks = {roles::RowCounts{.train = {steps / 2 * lanes * kBatchRows}}}}),
      nodes(1) {
  schedulers.push_back(std::make_unique<Scheduler>(*this));
  for (size_t i = 0; i < size.workers + size.servers; ++i)
    add(i < size.workers ? wire::Role::Worker : wire::Role::Server);
}

void World::add(wire::Role role) {
  nodes.push_back((role == wire::Role::Worker ? make_worker : make_server)(
      *this, static_cast<uint16_t>(nodes.size())));
}

void World::kill(Node& node, bool is_replaced) {
  network.kill(node);
  if (is_replaced)
    network.after(network.chance() / 2, nullptr, [this, role = node.role()] { add(role); });
}

void World::kill_scheduler() {
  if (!schedulers.back()->is_alive) return;
  network.kill(*schedulers.back());
  network.after(network.chance(), nullptr,
                [this] { schedulers.push_back(std::make_unique<Scheduler>(*this)); });
}

std::vector<Node*> World::living() const {
  std::vector<Node*> found;
  for (const auto& node : nodes) {
    if (node && node->is_alive) found.push_back(node.get());
  }
  return found;
}

void World::run(double seconds) {
  for (const double end = network.now() + seconds; network.now() < end && !is_finished();)
    network.run_next();
}

Scheduler::Scheduler(World& world) : world_(world) {
  world.disk.unfinished.clear();
  coordinator_ = std::make_unique<roles::Coordinator>(
      world.job, roles::Coordinator::Options{world.size, "out", find_earlier_run(world)},
      static_cast<Effects&>(*this), world.network.now());
  world.network.after(0, this, [this] { tick(); });
}

void Scheduler::tick() {
  coordinator_->tick(world_.network.now());
  if (coordinator_->verdict()) return world_.kill_scheduler();
  world_.network.after(0.02, this, [this] { tick(); });
}

void Scheduler::hear(ConnectionId from, const cluster::Message& message) {
  coordinator_->receive(from, message, world_.network.now());
}

void Scheduler::closed(ConnectionId connection) {
  coordinator_->closed(connection, "the connection closed", world_.network.now());
}

void Scheduler::stop() {
  if (is_alive && frozen_until < world_.network.now())
    coordinator_->stop({wire::Outcome::Failed, "stopped"}, world_.network.now());
}

void Scheduler::send(ConnectionId to, cluster::Message message) {
  auto& node = static_cast<Node&>(world_.network.peer(to, *this));
  world_.network.send(to, *this, [&node, to, message] { node.hear(to, message); });
}

void Scheduler::close(ConnectionId connection) {
  world_.network.close(connection);
}

void Scheduler::note(const std::string& line) {
  world_.log += fmt::format("{:.3f} {}\n", world_.network.now(), line);
}

// A job may end only because it was stopped, or was unlucky three times in one place.
void Scheduler::store_summary(const roles::Summary& summary) {
  world_.disk.summary = summary;
  if (!summary.verdict) return;
  world_.disk.journal.reset();
  const std::string& message = summary.verdict->message;
  note("verdict: " + message);
  if (message.empty() || message.starts_with("stopped") ||
      message.starts_with("the job has failed 3 times"))
    return;
  FAIL(world_.log);
}

void Scheduler::store_journal(const roles::Journal& journal) {
  world_.disk.journal = journal;
}

void Scheduler::chore(Network::Action action) {
  REQUIRE(!std::exchange(has_chore_, true));
  world_.network.after(0.02 * world_.network.chance(), this, [this, action = std::move(action)] {
    action();
    world_.disk.unfinished.clear();
    has_chore_ = false;
    coordinator_->chore_done("", world_.network.now());
  });
}

void Scheduler::commit_model(roles::StagedModel model) {
  chore([this, ledger = model.ledger] { world_.disk.model = ledger; });
}

void Scheduler::commit_checkpoint(const std::string& staging, checkpoint::Manifest manifest,
                                  std::set<std::string> /*damaged*/) {
  data::audit(manifest.trained.ledger, manifest.trained.order);
  Disk::Checkpoint stored{manifest};
  for (size_t part = 0; part < manifest.parts.size(); ++part)
    stored.parts.push_back(world_.disk.unfinished.at(staging).at(part));
  chore([this, stored] { world_.disk.checkpoints[stored.manifest.name()] = stored; });
}

void Scheduler::remove_unfinished() {
  chore([] {});
}

}  // namespace flotilla::simulator
