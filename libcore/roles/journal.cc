#include "roles/journal.h"

#include <nlohmann/json.hpp>

#include "checkpoint/sealed_json.h"

namespace flotilla::roles {
namespace {

constexpr checkpoint::Format kJournalFormat{"flotilla-journal", 1};

}  // namespace

Journal Journal::read(const Path& file) {
  Journal journal;
  checkpoint::read_sealed(file, kJournalFormat, [&](const checkpoint::Json& json) {
    journal = {json.at("job_id"),      json.at("settings"),   json.at("formation"),
               json.at("valid_since"), json.at("recoveries"), json.at("steps_redone")};
  });
  return journal;
}

void Journal::write(const Path& file) const {
  checkpoint::write_sealed(file, kJournalFormat,
                           {{"job_id", job_id},
                            {"settings", settings},
                            {"formation", formation},
                            {"valid_since", valid_since},
                            {"recoveries", recoveries},
                            {"steps_redone", steps_redone}});
}

}  // namespace flotilla::roles
