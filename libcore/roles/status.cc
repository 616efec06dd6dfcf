#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"
#include "cluster/membership.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/commands.h"
#include "roles/progress.h"

namespace flotilla::roles {
namespace {

constexpr double kPatienceSeconds = 3;

cluster::Message ask(const net::Address& address, const std::string& token) {
  net::Mailbox mailbox(cluster::kMaxControlBytes, 0);
  net::Network network(token);
  try {
    const net::ConnectionId connection = network.connect(address, mailbox, kPatienceSeconds);
    network.send(connection, cluster::encode(cluster::message(wire::StatusRequestT())));
    const auto letter = mailbox.letters().pop_within(kPatienceSeconds);
    if (!letter) throw Error("it does not answer");
    if (letter->closed) throw Error("{}", *letter->closed);
    cluster::Message answer = cluster::decode(letter->header->span());
    if (answer.AsStatus() == nullptr) throw Error("its answer is no status");
    return answer;
  } catch (const InputError& error) {
    throw InputError("cannot ask the scheduler at {}: {}", address.text(), error.what());
  } catch (const Error& error) {
    throw Error("cannot ask the scheduler at {}: {}; is the job running?", address.text(),
                error.what());
  }
}

std::string as_json_text(const wire::StatusT& status) {
  using Json = nlohmann::ordered_json;
  Json nodes = Json::array();
  for (const auto& node : status.nodes) {
    Json lanes = Json::array();
    for (uint32_t lane = node->first_lane; lane < node->end_lane; ++lane) lanes.push_back(lane);
    nodes.push_back({{"name", node->name},
                     {"role", cluster::role_name(node->role)},
                     {"state", node->state},
                     {"host", node->host},
                     {"pid", node->pid},
                     {"address", node->address},
                     {"lanes", lanes},
                     {"threads", node->threads},
                     {"device", node->device},
                     {"examples", node->examples},
                     {"table_rows", node->table_rows},
                     {"silent_seconds", node->silent_seconds}});
  }
  const Json json{{"state", status.state},
                  {"waiting_for", status.waiting_for},
                  {"step", status.step},
                  {"steps", status.steps},
                  {"examples", status.examples},
                  {"loss", status.loss},
                  {"examples_per_second", status.examples_per_second},
                  {"seconds_left", status.seconds_left},
                  {"nodes", nodes}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string describe_work(const wire::NodeStatusT& node) {
  if (node.threads == 0) return "";
  if (node.role == wire::Role::Server) {
    return fmt::format("{} at {}", counted(node.table_rows, "table row"), node.address);
  }
  return fmt::format("{} on {}, {}", counted(node.end_lane - node.first_lane, "lane"), node.device,
                     counted(node.examples, "example"));
}

std::string as_table(const wire::StatusT& status) {
  std::string text = status.state;
  if (!status.waiting_for.empty()) text += ": waiting for " + status.waiting_for;
  if (status.steps > 0) text += ": " + progress_line(status);
  text = printable(text) + "\n";

  std::vector<std::vector<std::string>> rows{{"NODE", "STATE", "HOST", "PID", "HEARD", "WORK"}};
  for (const auto& node : status.nodes) {
    rows.push_back({node->name, node->state, node->host, std::to_string(node->pid),
                    fmt::format("{:.1f} s ago", node->silent_seconds), describe_work(*node)});
  }
  std::vector<size_t> widths(rows[0].size());
  for (auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += fmt::format("{}\n", trim(line));
  }
  return text;
}

}  // namespace

void status(const cluster::Variables& variables, bool as_json) {
  const cluster::Message answer = ask(variables.scheduler(), variables.token());
  print(as_json ? as_json_text(*answer.AsStatus()) : as_table(*answer.AsStatus()));
}

}  // namespace flotilla::roles
