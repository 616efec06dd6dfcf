#include "roles/node/trainer.h"

#include "base/log.h"
#include "graph/cuts.h"
#include "net/interface.h"
#include "roles/job/stages.h"
#include "roles/node/model_parts.h"
#include "roles/node/ties.h"
#include "roles/run/first_model.h"

namespace flotilla::roles {
namespace {

size_t stages_of(const wire::StartT& start) {
  return start.staging.empty() ? 1 : start.staging.back() + 1;
}

Layout layout_of(Layout layout, const Assignment& own, const WorkerDevice& device) {
  if (!keeps_all_on_gpu(own, device)) return layout;
  for (Parameter& parameter : layout.parameters) parameter.home = Home::kWorkers;
  return layout;
}

// A GPU's tables cannot start rows at zero. A first model that has gone may have asked for that.
bool may_add_tables(const Job& job) try {
  return !job.trainer.init_from.empty() && FirstModel(job).adds_tables();
} catch (const InputError&) {
  return true;
}

}  // namespace

bool keeps_all_on_gpu(const Assignment& own, const WorkerDevice& device) {
  return !device.gpus().empty() && own.environment.workers == 1 && own.environment.servers == 0 &&
         !own.job.needs_host_tables() && !own.job.strategy.elastic &&
         own.job.strategy.exchange.is_plain() && !may_add_tables(own.job);
}

void configure_nccl(const Assignment& own, bool shares_gpus) {
  const std::string& bound = own.environment.bind_host;
  const net::Interface interface =
      net::interface_of(bound.empty() || net::is_wildcard(bound) ? own.local_host : bound);
  if (!interface.is_loopback && !own.job.cluster.trust_network) {
    throw InputError(
        "NCCL would listen on {}, and its traffic is neither encrypted nor authenticated; if that "
        "network is "
        "safe, set cluster.trust_network: true",
        own.local_host);
  }
  backend::set_nccl_defaults(interface.name, interface.is_loopback, shares_gpus);
}

Trainer::Trainer(Assignment& own, const WorkerDevice& device, const wire::StartT& first)
    : own_(own),
      staging_(first.staging),
      stage_(first.rank % stages_of(first)),
      job_(job_of_stage(own.job, own.is_heter() ? graph::lookups_apart(*own.job.graph) : staging_,
                        stage_)),
      choice_(device),
      gpu_(first.gpu),
      layout_(layout_of(own.is_heter() ? own.job.layout : job_.layout, own, device)),
      program_(layout_, job_.strategy.step.common_optimizers(layout_, job_.optimizers)),
      device_(device.open(gpu_)),
      training_(*job_.graph, job_.strategy.passes, *device_),
      evaluating_(graph::Schedule::forward(*job_.graph, job_.strategy.passes, *device_)) {}

bool Trainer::suits(const wire::StartT& start) const {
  return start.staging == staging_ && start.rank % stages_of(start) == stage_;
}

collective::StageLinks::Place Trainer::place_of(const wire::StartT& start) const {
  const size_t stages = stages_of(start);
  return {start.rank, start.rank_count, stages,
          job_.strategy.allreduce.communicator_count(start.rank_count / stages)};
}

void Trainer::start(const wire::StartT& start, const optim::Horizon& horizon,
                    const table::Calendar& calendar, collective::Mesh* mesh) {
  const data::Ledger ledger = data::Ledger::unpack(start.ledger);
  if (start.origin != wire::Origin::Model) start_watching(start, ledger);
  if (layout_.has_any(Home::kShards))
    client_ = connect_to_shards(own_, layout_, start, horizon, calendar);
  if (job_.strategy.exchange.has_receiver)
    puller_ = connect_to_shards(own_, layout_, start, horizon, calendar);
  using Footing = train::LaneState::Footing;
  Footing footing = start.origin == wire::Origin::Start ? Footing::kNew : Footing::kLevel;
  // A stage with no parameter has a replica too, for its ledger.
  if (layout_.has_any(Home::kWorkers) || own_.job.layout.has_any(Home::kWorkers)) {
    const bool is_kept = start.origin == wire::Origin::Kept;
    if (!replica_ || !is_kept) make_replica(start);
    if (!is_kept && place_of(start).pipeline() == start.root) load_replica(start);
    if (job_.strategy.step.lane_field() != nullptr) load_lanes(start);
    join_ranks(mesh, start);
    if (reducer_ && start.shares) share_replica(start, ledger);
    if (is_kept && replica_->ledger().step() < ledger.step()) footing = Footing::kBehind;
    replica_->adopt(ledger);
  }
  if (start.accelerators > 0) {
    mesh->set_ranks(peers_of(own_, start.ranks), start.rank, ledger.lanes.size());
    accelerators_ = std::make_unique<train::Accelerators>(
        train::Accelerators{*mesh, start.rank_count, start.accelerators});
  }
  workplace_ = std::make_unique<train::Workplace>(
      train::Workplace{.graph = *own_.job.graph,
                       .training = training_,
                       .evaluating = evaluating_,
                       .layout = layout_,
                       .device = *device_,
                       .pulse = own_.pulse,
                       .tally = own_.tally,
                       .program = program_,
                       .exchange = job_.strategy.exchange,
                       .step = job_.strategy.step,
                       .watch = job_.trainer.watch,
                       .evaluation = job_.evaluation,
                       .counters = past_,
                       .horizon = horizon,
                       .client = client_.get(),
                       .replica = replica_.get(),
                       .reducer = reducer_.get(),
                       .puller = puller_.get(),
                       .dumper = dumper_.get(),
                       .profiler = profiler_.get(),
                       .lane_state = lane_state_.get(),
                       .stages = stages_.get(),
                       .accelerators = accelerators_.get(),
                       .lanes = ledger.lanes.size(),
                       .own_lanes = {start.first_lane, start.end_lane},
                       .threads = start.threads,
                       .synchronous = job_.strategy.sync,
                       .on_fault = [this](const std::exception& error) { own_.fail(error); }});
  if (lane_state_) lane_state_->start(*workplace_, footing);
  if (replica_) replica_formation_ = own_.formation;
}

void Trainer::halt() {
  count_ties(past_);
  workplace_.reset();
  reducer_.reset();
  stages_.reset();
  accelerators_.reset();
  nccl_.reset();
  client_.reset();
  puller_.reset();
  dumper_.reset();
  if (profiler_) profiler_->flush();
  profiler_.reset();
}

void Trainer::start_watching(const wire::StartT& start, const data::Ledger& ledger) {
  const train::WatchOptions& watch = job_.trainer.watch;
  if (const auto place = place_of(start); watch.dumps() && place.is_last()) {
    dumper_ = std::make_unique<train::Dumper>(watch, place.pipeline(), place.pipelines(),
                                              ledger.batches() > 0, own_.pulse);
  }
  if (!watch.times()) return;
  std::optional<Path> trace;
  if (!watch.trace.empty())
    trace = Path(watch.trace[0]) /
            fmt::format("trace-{}-{:03}.json", own_.formation.load(), start.rank);
  profiler_ = std::make_unique<train::Profiler>(training_.nodes(), watch.debug, trace);
}

// Weights pass through a store on their way from and to files.
table::Store Trainer::make_store(bool has_state) const {
  return {layout_,
          {.optimizers = has_state ? program_.optimizers() : std::vector<optim::Optimizer>(),
           .seed = static_cast<uint64_t>(job_.trainer.seed),
           .home = Home::kWorkers},
          backend::cpu_device()};
}

void Trainer::make_replica(const wire::StartT& start) {
  replica_formation_ = 0;
  replica_.reset();
  lane_state_.reset();
  const bool may_reduce = place_of(start).pipelines() > 1 || job_.strategy.elastic;
  train::Replica::Options options{
      .optimizers = program_.optimizers(),
      .has_shadow = may_reduce && !job_.strategy.allreduce.updates_after_backward,
      .fuses_updates = job_.strategy.step.fuses_updates};
  if (layout_.has_tables(Home::kWorkers)) {
    std::vector<size_t> state_sizes(job_.optimizers.size());
    for (size_t p = 0; p < state_sizes.size(); ++p)
      state_sizes[p] = job_.optimizers[p].row_state_size(layout_.parameters[p].size());
    options.tables = choice_.plugin().make_tables(*device_, layout_, state_sizes,
                                                  static_cast<uint64_t>(job_.trainer.seed));
  }
  replica_ = std::make_unique<train::Replica>(layout_, *device_, std::move(options));
}

void Trainer::load_replica(const wire::StartT& start) {
  if (start.origin == wire::Origin::Checkpoint) {
    const auto is_wanted = [&](const checkpoint::PartFile& part) {
      return part.has_blocks || (part.has_rows && replica_->tables() != nullptr);
    };
    const table::ShardSet rows =
        replica_->tables() != nullptr ? ~table::ShardSet() : table::ShardSet();
    return read_checkpoint(own_, start.checkpoint, is_wanted, rows,
                           [&](const table::Piece& piece, const table::ShardSet& shards) {
                             if (piece.header.has_rows() && rows.any() && !shards.all())
                               throw InputError(
                                   "checkpoint {} is in deltas that a GPU's tables cannot take; "
                                   "set trainer.host_tables",
                                   start.checkpoint);
                             replica_->absorb(piece);
                           });
  }
  table::Store store = make_store(data::Ledger::unpack(start.ledger).updates > 0);
  load_part(own_, store, start.origin, start.checkpoint);
  replica_->read_from(store, own_.pulse);
}

// A model that is only evaluated needs none.
void Trainer::load_lanes(const wire::StartT& start) {
  const cluster::LaneRange lanes{start.first_lane, start.end_lane};
  if (start.origin == wire::Origin::Kept) {
    const cluster::LaneRange held = lane_state_ ? lane_state_->lanes : cluster::LaneRange();
    if (held.first != lanes.first || held.end != lanes.end)
      throw Error("the scheduler gave this worker lanes whose state it lacks");
  } else if (start.origin != wire::Origin::Model) {
    lane_state_ =
        train::LaneState::make({layout_, job_.optimizers, job_.strategy.step, *device_, lanes});
  }
  if (start.origin != wire::Origin::Checkpoint) return;
  read_checkpoint(own_, start.checkpoint, &checkpoint::PartFile::has_blocks, {},
                  [&](const table::Piece& piece, const table::ShardSet& /*shards*/) {
                    lane_state_->absorb(piece);
                  });
}

void Trainer::join_ranks(collective::Mesh* mesh, const wire::StartT& start) {
  backend::Fabric* fabric = nullptr;
  if (start.ranks.size() > 1 && mesh != nullptr) {
    fabric = mesh;
    mesh->set_ranks(peers_of(own_, start.ranks), start.rank,
                    data::Ledger::unpack(start.ledger).lanes.size());
  } else if (start.ranks.size() > 1) {
    log::info("joining the other workers through NCCL, as rank {} of {}", start.rank,
              start.ranks.size());
    nccl_ = choice_.plugin().make_nccl(
        *device_,
        {start.rank, start.nccl_ids, job_.cluster.node_timeout, job_.cluster.join_timeout},
        own_.pulse);
    fabric = nccl_.get();
  }
  const collective::StageLinks::Place place = place_of(start);
  if (!staging_.empty()) {
    const size_t threads = std::min(start.threads, start.end_lane - start.first_lane);
    stages_ = std::make_unique<collective::StageLinks>(fabric, place,
                                                       device_->is_host() ? threads : 1, *device_);
    fabric = stages_.get();
  }
  if (place.pipelines() == 1) return;
  reducer_ = std::make_unique<collective::Reducer>(layout_, job_.strategy.allreduce, *fabric,
                                                   *device_, place.pipeline(), place.pipelines(),
                                                   own_.pulse, lane_state_ == nullptr);
}

// A CPU that has these very values loses nothing if the broadcast breaks off. Nor does a worker
// whose lanes have staged the step, as it gets the values again.
void Trainer::share_replica(const wire::StartT& start, const data::Ledger& ledger) {
  const bool is_behind = lane_state_ && start.origin == wire::Origin::Kept &&
                         replica_->ledger().step() < ledger.step();
  const bool has_same = device_->is_host() && replica_->ledger().agrees_with(ledger);
  if (reducer_->rank() != start.root && !is_behind && !has_same) replica_formation_ = 0;
  const bool has_state = ledger.updates > 0 || start.origin == wire::Origin::Kept;
  const std::vector<float*> planes = replica_->planes();
  for (float* plane : std::span(planes).first(has_state ? planes.size() : 1))
    reducer_->broadcast(plane, start.root);
}

std::unique_ptr<wire::HoldingT> Trainer::holding() const {
  if (replica_formation_ == 0) return nullptr;
  const cluster::LaneRange lanes = lane_state_ ? lane_state_->lanes : cluster::LaneRange();
  return std::make_unique<wire::HoldingT>(
      wire::HoldingT{.formation = replica_formation_,
                     .ledger = replica_->ledger().pack(),
                     .is_staged = lane_state_ && lane_state_->is_staged(),
                     .first_lane = static_cast<uint32_t>(lanes.first),
                     .end_lane = static_cast<uint32_t>(lanes.end),
                     .staging = staging_,
                     .stage = static_cast<uint32_t>(stage_)});
}

// A replica has no sweep, so training waits until all of it is queued for the disk.
void Trainer::snapshot(const wire::SnapshotT& task) {
  const uint64_t floats = layout_.dense_size * replica_->planes().size();
  writer_.reset();
  writer_ = write_checkpoint(own_, task, floats * sizeof(float));
  const auto add = [&](std::span<const std::byte> piece) { writer_->add(piece); };
  if (!task.has_only_lanes) replica_->give_pieces(add, own_.pulse);
  if (lane_state_) lane_state_->give_pieces(add, own_.pulse);
  writer_->finish();
}

std::unique_ptr<wire::SavedPartT> Trainer::save(const wire::SaveT& task) {
  table::Store store = make_store(job_.averages());
  job_.averages() ? replica_->write_whole_to(store, own_.pulse)
                  : replica_->write_to(store, own_.pulse);
  return save_part(own_, store, task);
}

void Trainer::count_ties(Counters& sums) const {
  Counters counters;
  if (client_) client_->count(counters);
  if (puller_) puller_->count(counters);
  if (reducer_) reducer_->count(counters);
  if (stages_) stages_->count(counters);
  for (const auto& [name, value] : counters) sums[name] += value;
}

Counters Trainer::counters() const {
  Counters counters = past_;
  count_ties(counters);
  if (replica_) replica_->count(counters);
  if (lane_state_) lane_state_->count(counters);
  return counters;
}

}  // namespace flotilla::roles
