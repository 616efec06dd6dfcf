// The rows that were skipped, on their way from workers to rejects.jsonl. A row that is read again,
// after a fault or in another evaluation, is written once.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/file.h"
#include "input/table.h"
#include "roles/node/work.h"

namespace flotilla::roles {

// A worker's side. Any thread may call it.
class RejectSender {
 public:
  explicit RejectSender(Assignment& own) : own_(own) {}

  void add(const input::BadRow& row);
  // For a scheduler that may have missed some.
  void repeat();

 private:
  Assignment& own_;
  std::mutex mutex_;
  std::unordered_set<uint64_t> seen_;
  std::vector<std::string> kept_;
  size_t kept_bytes_ = 0;
};

// The scheduler's side. It never throws: a job does not depend on it.
class RejectFile {
 public:
  // Unless it `goes_on` with a run, it removes that run's file.
  RejectFile(Path path, bool goes_on);
  void add(const std::vector<std::string>& lines);

 private:
  void open();

  const Path path_;
  std::optional<File> file_;
  std::unordered_set<uint64_t> seen_;
  bool has_failed_ = false;
};

}  // namespace flotilla::roles
