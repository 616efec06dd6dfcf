#pragma once

#include <deque>
#include <memory>

#include "roles/child.h"
#include "roles/output_folder.h"

namespace flotilla::roles {

// The daemons of `launch`. It starts again what dies or freezes, and leaves none running.
class LocalCluster {
 public:
  // `environment` is what all of them get. `arguments` names the output folder.
  LocalCluster(const Job& job, const JobArguments& arguments, std::vector<std::string> environment);

  void add_nodes(const char* program, const char* role, size_t count);
  // Until the scheduler has ended the job.
  Verdict wait();

 private:
  struct Daemon {
    std::string name;
    Child::Options options;
    std::unique_ptr<Child> child;
    double started_at = 0;
    int quick_deaths = 0;  // In a row.
  };

  Child::Options options(const char* program, const char* role,
                         std::vector<std::string> arguments) const;
  static void start(Daemon& daemon);
  bool has_verdict() const;
  void forward_signal();
  // False if the job cannot go on.
  bool tend(Daemon& daemon);
  Verdict verdict();

  const cluster::ClusterOptions limits_;
  const OutputPaths output_;
  const std::filesystem::file_time_type summary_time_;  // Of an earlier run's.
  const std::vector<std::string> environment_;
  Daemon scheduler_;
  std::deque<Daemon> nodes_;
  int signals_forwarded_ = 0;
};

}  // namespace flotilla::roles
