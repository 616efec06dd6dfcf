#include "train/tally.h"

#include "base/error.h"
#include "base/text.h"

namespace flotilla::train {

void check_bad_rows(uint64_t count, uint64_t limit, const std::string& last) {
  if (count <= limit) return;
  if (limit == 0) throw InputError("{} (data.max_bad_rows lets a job skip such rows)", last);
  throw InputError("{} (more than {} are bad; correct them, or raise data.max_bad_rows)", last,
                   counted(limit, "row"));
}

}  // namespace flotilla::train
