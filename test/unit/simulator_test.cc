// Clusters under seeded faults. FLOTILLA_SEEDS=FIRST-END runs other seeds than the quick ones.
#include "base/text.h"
#include "cluster/environment.h"
#include "simulator/world.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

using simulator::World;
using Settings = std::vector<std::string>;

// Plain SGD on small whole numbers is exact, so even an asynchronous job has one right result.
const std::vector<Settings> kModes{{"strategy={mode: ps, sync: true}"},
                                   {"strategy.mode=collective"},
                                   {"strategy.mode=ps", "optimizer={type: sgd, learning_rate: 1}",
                                    "parameters=[{name: '*', initializer: {type: constant}}]"}};

std::pair<uint64_t, uint64_t> seeds(uint64_t quick) {
  const std::optional<std::string> given = cluster::Variables().get("FLOTILLA_SEEDS");
  if (!given) return {0, quick};
  const std::vector<std::string> ends = split(*given, '-');
  return {std::stoull(ends.at(0)), std::stoull(ends.at(1))};
}

void check_result(World& world, const Settings& mode) {
  world.run(300);
  INFO(world.log);
  REQUIRE(world.is_finished());
  const checkpoint::StoredLedger stored = world.disk.model.value_or(checkpoint::StoredLedger());
  REQUIRE(data::audit(stored.ledger, stored.order).whole_epochs == 2);

  World calm(0, {1, 1}, world.plan.training().lanes(), world.plan.steps(), mode);
  calm.run(300);
  REQUIRE(calm.is_finished());
  REQUIRE(world.disk.summary.model_digest == calm.disk.summary.model_digest);
  REQUIRE(world.disk.summary.examples == 2 * world.plan.training().rows());
}

void strike(World& world) {
  simulator::Network& network = world.network;
  const std::vector<simulator::Node*> living = world.living();
  if (living.empty()) return;
  simulator::Node& node = *living[network.pick(living.size())];
  simulator::Process& any =
      network.chance() < 0.25 ? static_cast<simulator::Process&>(*world.schedulers.back()) : node;
  const double later = network.now() + 3 * network.chance();
  const size_t kind = network.pick(20);
  if (kind < 6) world.kill(node);
  if (kind == 6 || kind == 7) world.kill_scheduler();
  if (kind == 8 || kind == 9) any.cut_until = later;
  if (kind == 10 || kind == 11) any.frozen_until = later;
  if (kind == 12 || kind == 13) network.reset_any();
  if (kind >= 14 && kind <= 16) world.add(node.role());
  if (kind == 14 || kind == 15) node.ask_to_leave();
  if (kind == 17) world.schedulers.back()->stop();
  if (kind == 18) world.disk.is_full = !world.disk.is_full;
  if (kind == 19 && !world.disk.checkpoints.empty())
    world.disk.checkpoints.rbegin()->second.is_damaged = true;
}

// Faults come in bursts, so that they also fall within saves, recoveries and moves.
void run_with_faults(uint64_t seed, cluster::Size size, size_t lanes, size_t steps, int faults) {
  CAPTURE(seed);
  const Settings& mode = kModes[seed % kModes.size()];
  Settings settings = mode;
  settings.insert(
      settings.end(),
      {fmt::format("cluster.replication_factor={}", 1 + draw(seed, 1) % 3),
       fmt::format("strategy.elastic={}", draw(seed, 2) % 2 == 0),
       draw(seed, 3) % 2 == 0 ? "checkpoint.every_steps=7" : "checkpoint.every_seconds=0.3"});
  World world(seed, size, lanes, steps, settings);
  world.network.loss = 0.2 / static_cast<double>(lanes * size.servers);
  world.duplication = 0.02;
  for (int fault = 0; fault < faults; ++fault) {
    world.run(world.network.chance() * (world.network.chance() < 0.4 ? 0.02 : 1));
    strike(world);
  }
  check_result(world, mode);
}

}  // namespace

TEST_CASE("whatever fails, a job ends with the undisturbed model and each row once",
          "[simulator]") {
  for (auto [seed, end] = seeds(90); seed < end; ++seed) {
    run_with_faults(seed, {1 + draw(seed, 4) % 4, 1 + draw(seed, 5) % 4}, 1 + draw(seed, 6) % 6,
                    100, 25);
  }
}

TEST_CASE("so it does with 256 workers and 64 pservers", "[simulator][.large]") {
  for (auto [seed, end] = seeds(1); seed < end; ++seed)
    run_with_faults(seed, {256, 64}, 256, 16, 8);
}

TEST_CASE("with replicas, one loss at a time costs at most a step each", "[simulator]") {
  for (auto [seed, end] = seeds(45); seed < end; ++seed) {
    CAPTURE(seed);
    const Settings& mode = kModes[seed % kModes.size()];
    Settings settings = mode;
    settings.emplace_back("cluster.replication_factor=2");
    World world(seed, {3, 3}, 4, 300, settings);
    world.network.loss = 0.02;
    for (int fault = 0; fault < 5; ++fault) {
      world.run(2 + world.network.chance());
      world.kill(*world.living()[world.network.pick(world.living().size())]);
    }
    check_result(world, mode);
    INFO(world.log);
    REQUIRE(world.disk.summary.recoveries >= 3);
    REQUIRE(world.disk.summary.steps_redone <= world.disk.summary.recoveries);
    REQUIRE(world.log.find("the whole job returns") == std::string::npos);
  }
}

TEST_CASE("a job whose nodes all live never goes back, however they lose the scheduler",
          "[simulator]") {
  for (auto [seed, end] = seeds(30); seed < end; ++seed) {
    CAPTURE(seed);
    const Settings& mode = kModes[seed % kModes.size()];
    Settings settings = mode;
    settings.emplace_back("strategy.elastic=true");
    World world(seed, {2, 3}, 4, 300, settings);
    for (int fault = 0; fault < 2; ++fault) {
      world.run(fault == 0 ? 0.5 : 5);
      const size_t kind = world.network.pick(3);
      if (kind == 0) world.schedulers.back()->cut_until = world.network.now() + 2.5;
      if (kind == 1) world.kill_scheduler();
      if (kind == 2) world.network.reset_any();
    }
    check_result(world, mode);
    INFO(world.log);
    REQUIRE(world.log.find("the whole job returns") == std::string::npos);
  }
}

}  // namespace flotilla::testing
