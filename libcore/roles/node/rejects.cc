#include "roles/node/rejects.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/log.h"

namespace flotilla::roles {

void RejectSender::add(const input::BadRow& row) {
  constexpr size_t kMostLogged = 10;
  constexpr size_t kMostKeptBytes = 16 << 20;
  const nlohmann::ordered_json json{
      {"file", row.file}, {"line", row.line}, {"error", row.what()}, {"text", row.text}};
  const std::string line = json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const std::lock_guard lock(mutex_);
  if (!seen_.insert(hash_text(line)).second) return;
  if (seen_.size() <= kMostLogged)
    log::warning("skipped {}{}", row.what(),
                 seen_.size() == kMostLogged ? "; further ones are only in rejects.jsonl" : "");
  kept_bytes_ += line.size();
  if (kept_bytes_ < kMostKeptBytes) kept_.push_back(line);
  own_.tell(cluster::message(wire::RejectsT{.lines = {line}}));
}

void RejectSender::repeat() {
  const std::lock_guard lock(mutex_);
  if (!kept_.empty()) own_.tell(cluster::message(wire::RejectsT{.lines = kept_}));
}

RejectFile::RejectFile(Path path, bool goes_on) : path_(std::move(path)) {
  std::error_code ignored;
  if (!goes_on) std::filesystem::remove(path_, ignored);
}

// A scheduler that was killed may have left part of a line.
void RejectFile::open() {
  file_ = File::append(path_);
  uint64_t whole = 0;
  std::ifstream earlier(path_);
  for (std::string line; std::getline(earlier, line) && !earlier.eof(); whole += line.size() + 1)
    seen_.insert(hash_text(line));
  std::filesystem::resize_file(path_, whole);
}

void RejectFile::add(const std::vector<std::string>& lines) try {
  if (!file_) open();
  std::string text;
  for (const std::string& line : lines) {
    if (seen_.insert(hash_text(line)).second) text += line + "\n";
  }
  file_->write(std::as_bytes(std::span(text)));
} catch (const std::exception& error) {
  if (!std::exchange(has_failed_, true))
    log::warning("{}; skipped rows are still counted", error.what());
}

}  // namespace flotilla::roles
