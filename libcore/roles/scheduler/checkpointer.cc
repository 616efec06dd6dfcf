#include "roles/scheduler/checkpointer.h"

#include <utility>

#include "base/text.h"

namespace flotilla::roles {

Checkpointer::Checkpointer(const Job& job, const EarlierRun& earlier, Effects& effects, double now)
    : job_(job), effects_(effects), kept_(earlier.checkpoints), cut_at_(now) {
  for (const auto& [name, damage] : earlier.damaged) {
    damaged_.insert(name);
    effects_.warn(damage + "; that checkpoint is not used");
  }
}

bool Checkpointer::has(uint64_t batches) const {
  return newest() != nullptr && newest()->trained.ledger.batches() == batches;
}

void Checkpointer::condemn_newest(const std::string& damage) {
  if (kept_.empty()) return;
  effects_.warn(damage + "; that checkpoint is not used");
  damaged_.insert(kept_.back().name());
  kept_.pop_back();
}

uint64_t Checkpointer::next_step(uint64_t step) const {
  if (!job_.checkpoint.every_steps) return UINT64_MAX;
  const auto every = static_cast<uint64_t>(*job_.checkpoint.every_steps);
  return (step / every + 1) * every;
}

bool Checkpointer::is_due(uint64_t step, double now) const {
  const double every = job_.checkpoint.every_seconds;
  return !is_busy() &&
         (is_owed_ || step >= next_step(step_) || (every > 0 && now - cut_at_ >= every));
}

void Checkpointer::skip(double now) {
  cut_at_ = now;
  is_owed_ = false;
}

std::vector<wire::SnapshotT> Checkpointer::begin(const std::vector<Writer>& writers,
                                                 uint64_t formation, uint64_t step, double now) {
  state_ = State::kCutting;
  skip(now);
  staging_ = checkpoint::unfinished_name(fmt::format("{}-{}", formation, ++saves_));
  parts_.clear();
  // One of the same step would take its own base's place.
  const checkpoint::Manifest* base = newest();
  const bool may_be_delta = base != nullptr && base->depth + 1 < job_.full_every() &&
                            base->trained.ledger.step() < step && !job_.layout.tables.empty();
  base_batches_ = may_be_delta ? base->trained.ledger.batches() : 0;
  std::vector<wire::SnapshotT> tasks;
  for (const auto& [member, shards] : writers) {
    open_[parts_.size()] = {member, member->progress.saved_bytes, now};
    tasks.push_back({.folder = staging_,
                     .part = static_cast<uint32_t>(parts_.size()),
                     .shards = cluster::pack(shards),
                     .base_batches = base_batches_});
    parts_.push_back({.shards = shards.any() ? shards : ~shards});
  }
  return tasks;
}

void Checkpointer::seal(checkpoint::Manifest manifest, bool is_consistent, double pause_seconds) {
  if (state_ != State::kCutting) return;
  if (!is_consistent)
    return abandon("a worker that had lost the scheduler trained through the cut");
  manifest_ = std::move(manifest);
  pause_seconds_ = pause_seconds;
  state_ = State::kWriting;
  commit_if_whole();
}

void Checkpointer::take_over(const Path& folder, checkpoint::Manifest manifest, double now) {
  state_ = State::kCommitting;
  skip(now);
  pause_seconds_ = 0;
  manifest_ = std::move(manifest);
  effects_.import_checkpoint(folder, manifest_, damaged_);
}

void Checkpointer::interrupt() {
  if (state_ != State::kCutting) return;
  is_owed_ = true;
  abandon("a node was lost during the cut");
}

void Checkpointer::hear(const wire::SavedT& saved) {
  if (!is_open() || saved.folder != staging_ || open_.erase(saved.part) == 0) return;
  if (!saved.error.empty()) return abandon(saved.error);
  checkpoint::PartFile& part = parts_[saved.part];
  part = {
      {saved.bytes, saved.checksum}, part.shards, saved.has_rows, saved.has_blocks, saved.is_delta};
  commit_if_whole();
}

void Checkpointer::lose(const cluster::Member& member) {
  if (std::ranges::none_of(open_, [&](const auto& each) { return each.second.member == &member; }))
    return;
  is_owed_ = true;
  abandon(member.name + " has gone");
}

void Checkpointer::tick(double now) {
  for (auto& [part, open] : open_) {
    const uint64_t bytes = open.member->progress.saved_bytes;
    if (std::exchange(open.saved_bytes, bytes) != bytes) open.advanced_at = now;
    if (now - open.advanced_at <= job_.cluster.progress_timeout) continue;
    return abandon(fmt::format("{} has written nothing for {} s", open.member->name,
                               job_.cluster.progress_timeout));
  }
}

void Checkpointer::commit_if_whole() {
  if (state_ != State::kWriting || !open_.empty()) return;
  state_ = State::kCommitting;
  manifest_.parts = parts_;
  if (const checkpoint::Manifest* base = newest(); manifest_.delta_shards().any()) {
    if (base == nullptr || base->trained.ledger.batches() != base_batches_)
      return abandon("its base has proved to be damaged");
    manifest_.base = base->name();
    manifest_.base_fingerprint = base->fingerprint();
    manifest_.depth = base->depth + 1;
  }
  effects_.commit_checkpoint(staging_, manifest_, damaged_);
}

void Checkpointer::abandon(const std::string& why) {
  effects_.warn(fmt::format(
      "a checkpoint could not be saved: {}; {}", why,
      kept_.empty() ? "there is no earlier one" : "the last is still " + kept_.back().name()));
  open_.clear();
  state_ = State::kRemoving;
  effects_.remove_unfinished();
}

void Checkpointer::chore_done(const std::string& error, double now) {
  if (std::exchange(state_, State::kIdle) != State::kCommitting) return;
  if (!error.empty()) return abandon(error);
  effects_.note(fmt::format("saved checkpoint {}: {}{} in {:.2f} s, after a pause of {:.0f} ms",
                            manifest_.name(), manifest_.base.empty() ? "" : "a delta of ",
                            bytes_text(static_cast<double>(manifest_.bytes())), now - cut_at_,
                            1000 * pause_seconds_));
  damaged_.erase(manifest_.name());
  std::erase_if(kept_, [&](const auto& other) { return other.name() == manifest_.name(); });
  kept_.push_back(manifest_);
  std::erase_if(kept_, [names = job_.retention().choose(kept_)](const auto& each) {
    return !names.contains(each.name());
  });
}

}  // namespace flotilla::roles
