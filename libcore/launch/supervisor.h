#pragma once

#include <deque>
#include <memory>

#include "launch/child.h"
#include "roles/run/output_folder.h"

namespace flotilla::launch {

// The daemons of `launch`. It starts again what dies or freezes, and leaves none running.
class Supervisor {
 public:
  Supervisor(const cluster::ClusterOptions& limits, roles::OutputPaths output,
             Child::Options scheduler);

  void add_node(std::string name, Child::Options options);
  // A worker with its own loop. One that exits before the job has ended stops it.
  void add_program(std::string name, Child::Options options);
  // Until the scheduler has ended the job.
  roles::Verdict wait();

 private:
  struct Daemon {
    std::string name;
    Child::Options options;
    std::unique_ptr<Child> child;
    double started_at = 0;
    int quick_deaths = 0;  // In a row.
    std::optional<double> ended_at;
    bool is_program = false;
  };

  static void start(Daemon& daemon);
  bool has_verdict() const;
  void forward_signal();
  // False if the job cannot go on.
  bool tend(Daemon& daemon);
  void tend_remote(Daemon& node);
  // False unless it has exited of its own accord.
  bool tend_program(Daemon& program);
  void await_nodes();
  roles::Verdict verdict();

  const cluster::ClusterOptions limits_;
  const roles::OutputPaths output_;
  const std::filesystem::file_time_type summary_time_;  // Of an earlier run's.
  Daemon scheduler_;
  std::deque<Daemon> nodes_;
  std::string program_fault_;
  int signals_forwarded_ = 0;
  bool has_refusal_ = false;  // A node on another host cannot run as it is set up.
};

}  // namespace flotilla::launch
