#pragma once

#include <map>

#include "launch/child.h"
#include "launch/hosts_file.h"

namespace flotilla::launch {

// Runs programs on other hosts. ssh is only ever asked for `sh`: all else, secrets and paths
// included, goes in through that shell's input.
class Ssh {
 public:
  // `folder` is where programs are looked for first. `environment` is ssh's own.
  Ssh(std::string config, Path folder, std::vector<std::string> environment)
      : config_(std::move(config)),
        folder_(std::move(folder)),
        environment_(std::move(environment)) {}

  // Checks that each host lets this one in and has this release. By host, the address from which it
  // sees this one. Throws InputError.
  std::map<std::string, std::string> survey(const std::vector<Host>& hosts) const;

  // The daemon is killed once the child's input closes, and gets SIGHUP for each line of it.
  // It runs in `folder`, unless that is empty.
  Child::Options daemon(const std::string& host, const std::vector<std::string>& command,
                        const std::vector<std::string>& variables, const Path& folder) const;

 private:
  Child::Options shell(const std::string& host, const std::string& commands) const;

  const std::string config_;
  const Path folder_;
  const std::vector<std::string> environment_;
};

}  // namespace flotilla::launch
