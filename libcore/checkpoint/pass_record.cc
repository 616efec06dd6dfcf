#include "checkpoint/pass_record.h"

#include <nlohmann/json.hpp>

namespace flotilla::checkpoint {

PassRecord PassRecord::from_json(const Json& json) {
  const Json& before = json.at("before");
  return {json.at("name"),        json.at("previous"),   json.at("number"),
          json.at("first_step"),  before.at("examples"), before.at("bad_rows"),
          before.at("row_sum"),   json.at("rows"),       json.at("score"),
          json.at("why_held"),    json.at("scored"),     json.at("done"),
          json.at("breaks_chain")};
}

Json PassRecord::to_json() const {
  return {{"name", name},
          {"previous", previous},
          {"number", number},
          {"first_step", first_step},
          {"before", {{"examples", examples}, {"bad_rows", bad_rows}, {"row_sum", row_sum}}},
          {"rows", rows},
          {"score", score},
          {"why_held", why_held},
          {"scored", is_scored},
          {"done", is_done},
          {"breaks_chain", breaks_chain}};
}

}  // namespace flotilla::checkpoint
