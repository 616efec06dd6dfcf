#include "base/file.h"
#include "base/text.h"
#include "cluster/membership.h"
#include "net/http.h"
#include "net/mailbox.h"
#include "net/network.h"
#include "roles/commands/commands.h"
#include "roles/run/progress.h"
#include "watch/report.h"

namespace flotilla::roles {
namespace {

constexpr double kPatienceSeconds = 3;

// The first answer that is not a heartbeat.
cluster::Message ask(const cluster::Variables& variables, cluster::Message question) {
  const cluster::Contact contact = cluster::Contact::read(variables);
  const double patience = contact.answer_seconds.value_or(kPatienceSeconds);
  net::Mailbox mailbox(cluster::kMaxControlBytes, 0);
  net::Network network(contact.security);
  try {
    const net::ConnectionId connection = network.connect(contact.find(patience), mailbox, patience);
    const wire::Body expected =
        question.AsDrain() != nullptr ? wire::Body::Stop : wire::Body::Status;
    network.send(connection, cluster::encode(std::move(question)));
    while (true) {
      const auto letter = mailbox.letters().pop_within(std::max(patience, kPatienceSeconds));
      if (!letter) throw Error("it does not answer");
      if (letter->closed) throw Error("{}", *letter->closed);
      cluster::Message answer = cluster::decode(letter->header->span());
      if (answer.type == expected) return answer;
      if (answer.AsEcho() == nullptr) throw Error("its answer is of the wrong kind");
    }
  } catch (const InputError& error) {
    throw InputError("cannot ask the scheduler {}: {}", contact.describe(), error.what());
  } catch (const Error& error) {
    throw Error("cannot ask the scheduler {}: {}; is the job running?", contact.describe(),
                error.what());
  }
}

std::string describe_work(const wire::NodeStatusT& node) {
  if (node.threads == 0) return "";
  if (node.role == wire::Role::Accelerator) return "the dense layers on " + node.device;
  if (node.role == wire::Role::Server) {
    return fmt::format("{} and {} at {}", counted(node.shards, "shard"),
                       counted(node.table_rows, "table row"), node.address);
  }
  return fmt::format("{}{} on {}{}", node.stage >= 0 ? fmt::format("stage {}, ", node.stage) : "",
                     counted(node.end_lane - node.first_lane, "lane"), node.device,
                     node.stage > 0 ? "" : ", " + counted(node.examples, "example"));
}

std::string in_columns(std::vector<std::vector<std::string>> rows) {
  std::vector<size_t> widths(rows[0].size());
  for (auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += fmt::format("{}\n", trim(line));
  }
  return text;
}

std::string describe_tables(const wire::StatusT& status) {
  std::vector<std::vector<std::string>> rows{
      {"TABLE", "ROWS", "IN MEMORY", "ON DISK", "ADMITTED", "EVICTED", "HIT RATE"}};
  for (const auto& table : status.tables) {
    const double percent =
        100 * static_cast<double>(table->hits) / static_cast<double>(table->lookups);
    rows.push_back(
        {table->name, with_commas(table->rows), bytes_text(static_cast<double>(table->bytes)),
         counted(table->spilled_rows, "row"), with_commas(table->admissions),
         with_commas(table->evictions), table->lookups > 0 ? fmt::format("{:.1f}%", percent) : ""});
  }
  return status.tables.empty() ? "" : "\n" + in_columns(std::move(rows));
}

std::string as_table(const wire::StatusT& status) {
  std::string text = status.state;
  if (!status.waiting_for.empty())
    text += (status.state == "waiting" ? " for " : ": waiting for ") + status.waiting_for;
  if (status.steps > 0 || status.step > 0) text += ": " + progress_line(status);
  if (!status.pass.empty()) text += "; pass " + status.pass;
  if (status.is_copying) text += "; shards are being copied";
  if (!status.checkpoint.empty()) text += "; last checkpoint " + status.checkpoint;

  std::vector<std::vector<std::string>> rows{{"NODE", "STATE", "HOST", "PID", "HEARD", "WORK"}};
  for (const auto& node : status.nodes) {
    rows.push_back({node->name, node->state, node->host, std::to_string(node->pid),
                    fmt::format("{:.1f} s ago", node->silent_seconds), describe_work(*node)});
  }
  return printable(text) + "\n" + in_columns(std::move(rows)) + describe_tables(status);
}

}  // namespace

void status(const cluster::Variables& variables, bool as_json) {
  const cluster::Message answer = ask(variables, cluster::message(wire::StatusRequestT()));
  print(as_json ? watch::status_json(*answer.AsStatus()) : as_table(*answer.AsStatus()));
}

void print_job_info(const cluster::Variables& variables) {
  const cluster::Message answer =
      ask(variables, cluster::message(wire::StatusRequestT{.wants_job_info = true}));
  const wire::StatusT& own = *answer.AsStatus();
  if (own.job_info.empty())
    throw Error(
        "the job is {}, and has a description only while it trains; see job_info.yaml in "
        "its output folder, or ask again",
        printable(own.state));
  print(own.job_info);
}

Verdict drain(const cluster::Variables& variables, const std::string& node) {
  if (node.empty()) throw InputError("name the node to drain, as `ms-sched status` lists it");
  const cluster::Message answer = ask(variables, cluster::message(wire::DrainT{.name = node}));
  const wire::StopT& stop = *answer.AsStop();
  return {stop.outcome, stop.message.empty() ? "the job is finished" : stop.message};
}

void check_health(const cluster::Variables& variables) {
  const cluster::Watching watching = cluster::Watching::read(variables);
  const cluster::Ports ports = watching.http_ports.value_or(cluster::Ports());
  if (ports.first == 0 || ports.last != ports.first)
    throw InputError("set MS_HTTP_PORT to the one port of the daemon to ask");
  const net::Security security = cluster::read_security(variables);
  net::Address address{watching.http_host, ports.first};
  if (net::is_wildcard(address.host))
    address.host = address.host == "0.0.0.0" ? "127.0.0.1" : "::1";
  try {
    const net::HttpReply reply =
        net::http_call({.address = address,
                        .path = "/healthz",
                        .password = security.token.empty() ? "" : security.http_password(),
                        .certificates = security.certificates,
                        .checks_name = false});
    if (reply.status != 200) throw Error("{}", trim(reply.body));
    print(printable(trim(reply.body)) + "\n");
  } catch (const Error& error) {
    throw Error("the daemon at {} is not known to be healthy: {}", address.text(), error.what());
  }
}

void print_password(const cluster::Variables& variables) {
  const net::Security security = cluster::read_security(variables);
  if (security.token.empty())
    throw InputError(
        "there is no token, and so no password; set MS_CLUSTER_TOKEN or MS_CLUSTER_TOKEN_FILE");
  print(security.http_password() + "\n");
}

}  // namespace flotilla::roles
