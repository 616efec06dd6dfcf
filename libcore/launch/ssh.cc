#include "launch/ssh.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"

namespace flotilla::launch {
namespace {

constexpr double kSurveySeconds = 60;
constexpr std::string_view kCallerLabel = "flotilla-caller ";

std::string shell_word(const std::string& text) {
  return "'" + join(split(text, '\''), R"('\'')") + "'";
}

std::string read_survey(const std::string& host, Child& child, const Path& folder) {
  const std::string words = child.last_words();
  const size_t label = words.find(kCallerLabel);
  if (child.exit_code() == Child::kNotFound && words.empty())
    throw InputError("--hosts needs ssh, which is not on PATH; install it");
  if (!child.has_ended() || label == std::string::npos) {
    throw InputError(
        "cannot use {0} over ssh: {1}; `ssh {0} true` must work with no prompt", host,
        child.has_ended() ? join(split(trim(words), '\n'), " ") : "it does not answer");
  }
  for (const char* program : {"pserver", "worker"}) {
    if (words.find(fmt::format("{} (Flotilla) " FLOTILLA_VERSION "\n", program)) !=
        std::string::npos)
      continue;
    throw InputError("{} has no {} of Flotilla " FLOTILLA_VERSION
                     " in {} or on its PATH; install that release there",
                     host, program, folder.string());
  }
  const std::string rest = words.substr(label + kCallerLabel.size());
  return rest.substr(0, rest.find_first_of(" \n"));
}

}  // namespace

// The braces make the shell read all of it before it runs any.
Child::Options Ssh::shell(const std::string& host, const std::string& commands) const {
  std::vector<std::string> arguments{
      "-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=10", "--", host, "sh"};
  if (!config_.empty()) arguments.insert(arguments.begin(), {"-F", config_});
  return {"ssh", arguments, environment_, true,
          fmt::format("{{\nPATH={}:$PATH\n{}}}\n", shell_word(folder_), commands)};
}

std::map<std::string, std::string> Ssh::survey(const std::vector<Host>& hosts) const {
  const std::string commands = fmt::format(
      "echo \"{}$SSH_CONNECTION\"\npserver --version\nworker --version\nexit\n", kCallerLabel);
  std::map<std::string, Child> children;
  for (const Host& host : hosts) children.try_emplace(host.name, shell(host.name, commands));
  const double deadline = monotonic_seconds() + kSurveySeconds;
  std::map<std::string, std::string> callers;
  for (auto& [host, child] : children) {
    while (!child.has_ended() && monotonic_seconds() < deadline) {
      if (caught_signal() != 0) throw Error("it was stopped by {}", signal_name(caught_signal()));
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    callers[host] = read_survey(host, child, folder_);
  }
  return callers;
}

Child::Options Ssh::daemon(const std::string& host, const std::vector<std::string>& command,
                           const std::vector<std::string>& variables, const Path& folder) const {
  std::vector<std::string> words(command.size());
  std::ranges::transform(command, words.begin(), shell_word);
  std::string commands = folder.empty() ? "" : "cd " + shell_word(folder) + " || exit 2\n";
  for (const std::string& variable : variables) commands += "export " + shell_word(variable) + "\n";
  return shell(host, commands + fmt::format(R"(exec 3<&0
{} 3<&- &
daemon=$!
(while read -r _; do kill -HUP $daemon; done; kill -KILL $daemon) <&3 >/dev/null 2>&1 &
watcher=$!
wait $daemon
status=$?
kill $watcher 2>/dev/null
exit $status
)",
                                            join(words, " ")));
}

}  // namespace flotilla::launch
