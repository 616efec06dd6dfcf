#include "roles/run/journal.h"

#include <nlohmann/json.hpp>

#include "checkpoint/sealed_json.h"

namespace flotilla::roles {
namespace {

constexpr checkpoint::Format kJournalFormat{"flotilla-journal", 1};

}  // namespace

Journal Journal::parse(const std::string& text, const std::string& place) {
  Journal journal;
  checkpoint::unseal(text, place, kJournalFormat, [&](const checkpoint::Json& json) {
    journal = {json.at("job_id"),
               json.at("settings"),
               json.at("formation"),
               json.at("valid_since"),
               json.at("recoveries"),
               json.at("steps_redone"),
               json.value("lanes", uint64_t{0}),
               json.value("disks", uint64_t{0}),
               json.value("choice", ""),
               json.value("unchosen_settings", "")};
    if (json.contains("pass")) journal.pass = checkpoint::PassRecord::from_json(json["pass"]);
  });
  return journal;
}

std::string Journal::text() const {
  return checkpoint::seal(kJournalFormat, {{"job_id", job_id},
                                           {"settings", settings},
                                           {"formation", formation},
                                           {"valid_since", valid_since},
                                           {"recoveries", recoveries},
                                           {"steps_redone", steps_redone},
                                           {"lanes", lanes},
                                           {"disks", disks},
                                           {"choice", choice},
                                           {"unchosen_settings", unchosen_settings},
                                           {"pass", pass.to_json()}});
}

bool mentions_job(const std::string& text, const std::string& job_id) {
  return !job_id.empty() && text.find('"' + job_id + '"') != std::string::npos;
}

}  // namespace flotilla::roles
