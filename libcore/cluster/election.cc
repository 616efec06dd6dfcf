#include "cluster/election.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/log.h"

namespace flotilla::cluster {
namespace {

constexpr const char* kLeaderKey = "leader";
constexpr const char* kAddressKey = "address";
constexpr const char* kJournalKey = "journal";
constexpr const char* kVerdictKey = "verdict";
constexpr double kCallSeconds = 2;
constexpr double kTrustedShare = 0.8;  // Of a lease, since two clocks may run differently.
constexpr std::chrono::milliseconds kStorePause{50};

std::string new_mark(const std::string& name) {
  return name + "\n" + random_hex(8);
}

std::optional<std::string> value_of(const Etcd::Contents& contents, const char* key) {
  const auto entry = contents.find(key);
  return entry ? std::optional(entry->value) : std::nullopt;
}

}  // namespace

net::Address find_leader(Etcd& etcd, double seconds) {
  const auto address = net::Address::parse(value_of(etcd.read(seconds), kAddressKey).value_or(""));
  if (!address) throw Error("none leads");
  return *address;
}

// etcd grants no lease of under two seconds.
Election::Election(std::shared_ptr<Etcd> etcd, std::string name, double lease_seconds)
    : etcd_(std::move(etcd)),
      name_(std::move(name)),
      lease_seconds_(std::lround(std::max(2.0, lease_seconds))) {}

Election::~Election() {
  try {
    resign();
  } catch (const Error&) {  // The lease runs out by itself.
  }
}

void Election::resign() {
  is_over_ = true;
  if (keeper_.joinable()) {
    stop_->close();
    keeper_.join();
  }
  if (lease_ != 0) etcd_->revoke(lease_, kCallSeconds);
  lease_ = 0;
}

Election::Outcome Election::read() {
  const Etcd::Contents contents = etcd_->read(kCallSeconds);
  first_revision_ = first_revision_.value_or(contents.revision);
  if (std::exchange(last_revision_, contents.revision) > contents.revision)
    first_revision_ = 0;  // It is a new etcd.
  if (const auto journal = value_of(contents, kJournalKey)) journal_ = journal;
  Outcome outcome{value_of(contents, kLeaderKey),
                  net::Address::parse(value_of(contents, kAddressKey).value_or("")), journal_};
  if (const auto verdict = contents.find(kVerdictKey);
      verdict && verdict->revision > *first_revision_)
    outcome.verdict = verdict->value;
  if (outcome.leader) outcome.leader = outcome.leader->substr(0, outcome.leader->find('\n'));
  return outcome;
}

Election::Outcome Election::look() {
  resign();
  return read();
}

std::optional<Election::Outcome> Election::stand() {
  const double asked_at = monotonic_seconds();
  lease_ = etcd_->grant(lease_seconds_, kCallSeconds);
  mark_ = new_mark(name_);
  if (!etcd_->change_if(kLeaderKey, std::nullopt, {{kLeaderKey, mark_, lease_}}, kCallSeconds))
    return std::nullopt;
  Outcome outcome = read();
  leads_until_ = asked_at + kTrustedShare * static_cast<double>(lease_seconds_);
  is_over_ = false;
  stop_ = std::make_unique<Queue<int>>(1);
  keeper_ = std::thread([this] { keep_lease(*stop_); });
  return outcome;
}

// A term that has lapsed once is over, even if a late answer would extend it.
bool Election::leads() const {
  if (monotonic_seconds() > leads_until_) is_over_ = true;
  return !is_over_;
}

void Election::keep_lease(Queue<int>& stop) {
  name_thread("lease");
  const auto lease = static_cast<double>(lease_seconds_);
  for (; leads(); stop.pop_within(std::min(lease / 10, 1.0))) {
    try {
      const double asked_at = monotonic_seconds();
      if (!etcd_->renew(lease_, std::min(kCallSeconds, lease / 2))) is_over_ = true;
      if (leads()) leads_until_ = asked_at + kTrustedShare * lease;
    } catch (const Error&) {  // The next try may get through in time.
    }
  }
}

// A write whose answer was lost could land after a later one, so each names the one before it.
void Election::store(const std::vector<Etcd::Change>& changes) {
  const std::string next = new_mark(name_);
  std::vector<Etcd::Change> all = changes;
  all.push_back({kLeaderKey, next, lease_});
  // An etcd that is full renews leases, and takes no write.
  const double deadline = monotonic_seconds() + 2 * static_cast<double>(lease_seconds_);
  for (; leads(); std::this_thread::sleep_for(kStorePause)) {
    try {
      if (!etcd_->change_if(kLeaderKey, mark_, all, kCallSeconds) &&
          value_of(etcd_->read(kCallSeconds), kLeaderKey) != next) {
        is_over_ = true;
      }
      mark_ = next;
      return;
    } catch (const Error& error) {
      if (monotonic_seconds() < deadline) continue;
      log::warning("giving up the lead, as nothing can be stored: {}", error.what());
      is_over_ = true;
    }
  }
}

void Election::publish(const net::Address& address) {
  store({{kAddressKey, address.text(), lease_}});
}

void Election::store_journal(const std::string& journal) {
  store({{kJournalKey, journal}});
  if (leads()) journal_ = journal;
}

void Election::store_verdict(const std::string& verdict) {
  store({{kJournalKey}, {kVerdictKey, verdict}});
}

}  // namespace flotilla::cluster
