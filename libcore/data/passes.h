// The `passes` section of a job on dated data, and which pass comes next.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/dated_path.h"
#include "data/options.h"
#include "input/files.h"

namespace flotilla::data {

struct PassOptions {
  enum class Missing { kWait, kSkip };

  void declare(config::Section& section);
  // `source` is the section as it was written.
  void check(const config::Value& source) const;
  bool ends_at_latest() const;

  std::optional<std::string> first;
  std::optional<std::string> last;
  std::vector<std::string> skip;
  std::optional<std::string> done_file;
  double quiet_seconds = 10;
  Missing missing = Missing::kWait;
  double timeout = 48 * 3600;
};

struct Sighting {
  std::string pass;  // Empty unless one is complete.
  // Those before it, or before the end: that `passes.skip` lists, and that are missing.
  std::vector<std::string> skipped;
  std::vector<std::string> missed;
  bool is_over = false;
  std::string awaited;  // If there is neither.
};

// Looks at the files of dated data. Passes go by their names. All its arguments must outlive it.
class PassFinder {
 public:
  PassFinder(const DataOptions& data, const PassOptions& options, const input::Patience& patience);

  // After a pass, or with none from the start.
  Sighting find_next(const std::string& after) const;
  // The first that has any files, complete or not. Throws InputError if there is none.
  std::string earliest() const;
  // Throws InputError if it has none.
  std::vector<input::FileInfo> files_of(const std::string& pass) const;
  bool skips(const std::string& pass) const;

 private:
  Sighting search(const std::string& after) const;
  std::vector<input::FileInfo> list(const std::string& pattern) const;
  std::set<Hour> list_passes() const;
  // Empty if it is complete.
  std::string why_incomplete(Hour pass, bool has_later) const;
  bool is_skipped(Hour pass) const;
  Hour start_of(const std::string& name) const;

  const DataOptions& data_;
  const PassOptions& options_;
  const input::Patience& patience_;
  const DatedPath path_;
};

}  // namespace flotilla::data
