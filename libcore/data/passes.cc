#include "data/passes.h"

#include <algorithm>

#include "base/file.h"
#include "base/host.h"
#include "base/text.h"

namespace flotilla::data {
namespace {

std::pair<Hour, Hour> hours_of(const std::string& name) {
  return DatedPath::parse(name).value_or(std::pair(INT64_MAX, INT64_MAX));
}

}  // namespace

void PassOptions::declare(config::Section& section) {
  const auto add = [&](const char* name, auto& variable, const char* help) -> config::Option& {
    return section.add(name, variable, help).keeps_model();
  };
  add("first", first,
      "Such as `2024-01-31` or `2024-01-31T08`. Unset: the earliest that is there.");
  add("last", last,
      "The job finishes after this one, or with `latest` once no further one is complete. Unset: "
      "it goes on.");
  add("skip", skip, "Those that are not to be trained.");
  add("done_file", done_file, "A file in a pass's folder that says it is complete: `_SUCCESS`.");
  add("quiet_seconds", quiet_seconds,
      "With no such file, a pass is complete once a later one has files, or once none of its own "
      "has changed for so long.")
      .range(0, 1e6)
      .only_with("no `done_file`", [this] { return !done_file; });
  section
      .choice("missing", missing, {"wait", "skip"},
              "What becomes of a pass that is not complete when a later one is.")
      .keeps_model();
  add("timeout", timeout, "Seconds that the job waits for a pass before it exits 1.").range(0, 1e9);
}

bool PassOptions::ends_at_latest() const {
  return equal_ignoring_case(last.value_or(""), "latest");
}

void PassOptions::check(const config::Value& source) const {
  const auto require_date = [&](const char* key, const std::string& name) {
    if (!DatedPath::parse(name))
      source[key].fail(quote(name) + " is no date; write it as 2024-01-31 or 2024-01-31T08");
  };
  if (first) require_date("first", *first);
  if (last && !ends_at_latest()) require_date("last", *last);
  for (const std::string& name : skip) require_date("skip", name);
  if (first && last && hours_of(*first).first > hours_of(*last).second)
    source["last"].fail("this is before passes.first; correct one of the two");
  if (done_file && (done_file->empty() || done_file->starts_with('/')))
    source["done_file"].fail("give the name that it has within a pass's folder, such as _SUCCESS");
}

PassFinder::PassFinder(const DataOptions& data, const PassOptions& options,
                       const input::Patience& patience)
    : data_(data), options_(options), patience_(patience), path_(data.train.at(0)) {}

std::vector<input::FileInfo> PassFinder::list(const std::string& pattern) const {
  return input::list_files(pattern, "data.train", data_, patience_);
}

Hour PassFinder::start_of(const std::string& name) const {
  return hours_of(name).first / path_.interval() * path_.interval();
}

std::set<Hour> PassFinder::list_passes() const {
  std::set<Hour> passes;
  for (const input::FileInfo& file : list(path_.glob())) {
    if (const std::optional<Hour> pass = path_.pass_of(file.path)) passes.insert(*pass);
  }
  return passes;
}

bool PassFinder::skips(const std::string& pass) const {
  return is_skipped(start_of(pass));
}

bool PassFinder::is_skipped(Hour pass) const {
  return std::ranges::any_of(options_.skip, [&](const std::string& name) {
    return start_of(name) <= pass && pass <= hours_of(name).second;
  });
}

std::vector<input::FileInfo> PassFinder::files_of(const std::string& pass) const {
  const Hour hour = start_of(pass);
  std::vector<input::FileInfo> files = list(path_.at(hour));
  const Path done = Path(path_.beside(hour, options_.done_file.value_or("."))).filename();
  std::erase_if(files,
                [&](const input::FileInfo& file) { return Path(file.path).filename() == done; });
  if (files.empty())
    throw InputError("data.train: the pass {} has no files at {}; restore them", pass,
                     path_.at(hour));
  return files;
}

// A command may fail for a path that is not there.
std::string PassFinder::why_incomplete(Hour pass, bool has_later) const {
  std::vector<input::FileInfo> files;
  try {
    files = list(path_.at(pass));
  } catch (const InputError&) {
    if (list_passes().contains(pass)) throw;
  }
  if (files.empty()) return "no file matches " + path_.at(pass);
  if (options_.done_file) {
    const std::string done = path_.beside(pass, *options_.done_file);
    try {
      if (list(done).empty()) return done + " is not there";
    } catch (const InputError& error) {
      return fmt::format("{} is not to be seen ({})", done, error.what());
    }
    const bool has_data =
        files.size() > 1 || Path(files[0].path).filename() != Path(done).filename();
    return has_data ? "" : "it has no file but " + done;
  }
  const auto newest = std::ranges::max_element(files, {}, &input::FileInfo::modified);
  const double age = wall_seconds() - static_cast<double>(newest->modified) / 1e9;
  return has_later || std::abs(age) >= options_.quiet_seconds
             ? ""
             : fmt::format("{} has changed within passes.quiet_seconds", newest->path);
}

std::string PassFinder::earliest() const {
  const std::set<Hour> all = list_passes();
  const auto found =
      std::find_if_not(all.lower_bound(options_.first ? start_of(*options_.first) : 0), all.end(),
                       [&](Hour each) { return is_skipped(each); });
  if (found == all.end())
    throw InputError("data.train: no pass has files at {}; correct the path{}", data_.train[0],
                     options_.first ? ", or passes.first" : "");
  return path_.name(*found);
}

// Once a pass has been trained the paths are right, so a listing fails only for a while, as when
// old files are just being removed.
Sighting PassFinder::find_next(const std::string& after) const {
  try {
    return search(after);
  } catch (const InputError& error) {
    if (after.empty()) throw;
    return {.awaited = fmt::format("a listing of the passes, as {}", error.what())};
  }
}

Sighting PassFinder::search(const std::string& after) const {
  const Hour last = hours_of(options_.last.value_or("")).second;
  const bool is_blind = after.empty() && !options_.first;
  if (is_blind && list_passes().empty() && !options_.last)
    return {.awaited = "the first pass, as no file matches " + data_.train[0]};
  Hour next = is_blind ? start_of(earliest()) : options_.first ? start_of(*options_.first) : 0;
  if (!after.empty()) next = start_of(after) + path_.interval();
  Sighting found;
  std::optional<std::set<Hour>> all;  // Listing every pass is left until it is needed.
  for (; next <= last; next += path_.interval()) {
    if (is_skipped(next)) {
      found.skipped.push_back(path_.name(next));
      continue;
    }
    std::string why = why_incomplete(next, false);
    if (!why.empty() && !all) all = list_passes();
    const auto has_later = [&] { return all->upper_bound(next) != all->end(); };
    if (!why.empty() && has_later()) why = why_incomplete(next, true);
    if (why.empty()) {
      found.pass = path_.name(next);
      return found;
    }
    const bool is_overtaken = std::any_of(all->upper_bound(next), all->end(), [&](Hour later) {
      return why_incomplete(later, later != *all->rbegin()).empty();
    });
    if (is_overtaken && options_.missing == PassOptions::Missing::kSkip) {
      found.missed.push_back(path_.name(next));
      continue;
    }
    const bool is_settling = !options_.done_file && all->contains(next);
    if (options_.ends_at_latest() && !is_overtaken && !is_settling &&
        (options_.done_file || !has_later()))
      break;
    return {.awaited = fmt::format(
                "the pass {}, as {}{}", path_.name(next), why,
                is_overtaken ? "; a later one is there, and passes.missing: skip would go on to it"
                             : "")};
  }
  found.is_over = true;
  return found;
}

}  // namespace flotilla::data
