#pragma once

#include "roles/node/rejects.h"
#include "roles/run/file_service.h"
#include "roles/scheduler/chore.h"
#include "roles/scheduler/chronicle.h"
#include "roles/scheduler/coordinator.h"
#include "roles/scheduler/switchboard.h"

namespace flotilla::roles {

// One scheduler's time at the head of a job: the coordinator, wired to sockets, a clock and a disk.
// Once an elected one no longer leads, nothing that the coordinator does has any effect.
class Term final : Effects {
 public:
  struct Means {
    const Job& job;
    const OutputFolder& output;
    Switchboard& port;
    watch::Monitor& monitor;
    cluster::Election* election;  // Null without etcd.
    std::string choice;           // Both as the journal has them.
    std::string unchosen_settings;
  };

  Term(const Means& means, const cluster::Environment& environment);

  // Until the job has ended, or an open one can be settled. Null if it has lost the lead.
  Coordinator* to_the_end(const std::function<bool()>& is_forsaken);

 private:
  bool leads() const { return election_ == nullptr || election_->leads(); }
  void obey_signal();
  void listen();
  void end_chore(const std::string& error);
  std::vector<Path> own_unfinished(const Path& folder) const;
  void start_chore(std::string what, const Path& folder, auto work);
  void forget_journal() const;

  void send(net::ConnectionId to, cluster::Message message) override;
  void close(net::ConnectionId connection) override { port_.close(connection); }
  void note(const std::string& line) override { chronicle_.say(log::Level::kInfo, line); }
  void warn(const std::string& line) override { chronicle_.say(log::Level::kWarning, line); }
  void plot(const std::string& name, uint64_t step, double value) override;
  void store_job(size_t lanes) override;
  void store_cast(const Cast& cast) override;
  std::string job_info() const override { return job_info_; }
  void store_summary(const Summary& summary) override;
  void store_journal(const Journal& journal) override;
  void commit_model(StagedModel model) override;
  void copy_model_to_best() override;
  void commit_checkpoint(const std::string& staging, checkpoint::Manifest manifest,
                         std::set<std::string> damaged) override;
  void remove_unfinished() override;
  void export_checkpoint(const std::string& name, const Path& folder) override;
  void import_checkpoint(const Path& folder, const checkpoint::Manifest& manifest,
                         const std::set<std::string>& damaged) override;
  checkpoint::Manifest read_exported(const Path& folder) const override;

  const Job& job_;
  const OutputFolder& output_;
  Switchboard& port_;
  cluster::Election* const election_;
  Chronicle chronicle_;
  FileService files_;
  RejectFile rejects_;
  std::unique_ptr<Chore> chore_;
  std::optional<watch::History::Mark> committing_;  // The checkpoint of that chore.
  bool is_stopping_ = false;
  bool has_concluded_ = false;
  size_t lanes_ = 0;
  std::optional<Cast> cast_;
  std::string job_info_;
  Coordinator coordinator_;  // Last, as it has effects from its start.
};

}  // namespace flotilla::roles
