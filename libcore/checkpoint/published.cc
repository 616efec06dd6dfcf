#include "checkpoint/published.h"

#include <algorithm>

#include "base/log.h"
#include "checkpoint/checkpoint_folder.h"

namespace flotilla::checkpoint {
namespace {

// A file system with no links has no `latest`, and its names still sort by time.
void point_latest(const Path& folder, const Path& name) {
  const Path link = folder / ".latest";
  std::error_code error;
  std::filesystem::remove(name.empty() ? folder / "latest" : link, error);
  if (name.empty()) return;
  std::filesystem::create_directory_symlink(name, link, error);
  if (!error) rename_durably(link, folder / "latest");
}

bool is_base(const Path& model) try {
  return ModelManifest::read(model).edition.base.empty();
} catch (const InputError&) {
  return false;
}

}  // namespace

std::vector<Path> list_published(const Path& folder) {
  std::vector<Path> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.size() >= 10 && name[4] == '-' &&
        name.find_first_not_of("0123456789-T") == std::string::npos)
      found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

std::optional<ModelManifest> newest_published(const Path& folder) {
  const std::vector<Path> all = list_published(folder);
  if (all.empty()) return std::nullopt;
  try {
    const ModelManifest newest = ModelManifest::read(all.back());
    Edition link = newest.edition;
    for (uint64_t left = link.depth; left > 0 && !link.base.empty(); --left)
      link = ModelManifest::read(folder / link.base).edition;
    return newest;
  } catch (const InputError& error) {
    log::warning("{} has a gap in its chain, so a base will be published: {}", all.back().string(),
                 error.what());
    return std::nullopt;
  }
}

void tidy_published(const Path& folder, size_t bases, Pulse& pulse) {
  std::vector<Path> all = list_published(folder);
  if (all.empty()) return;
  point_latest(folder, all.back().filename());
  for (; !all.empty() && bases > 0; all.pop_back()) bases -= is_base(all.back()) ? 1 : 0;
  for (; !all.empty(); all.pop_back()) discard(all.back(), pulse);
  remove_unfinished(list_unfinished(folder), pulse);
}

size_t withdraw_after(const Path& folder, const std::string& pass, Pulse& pulse) {
  std::vector<Path> all = list_published(folder);
  const auto later = std::ranges::upper_bound(all, folder / pass);
  point_latest(folder, later == all.begin() ? Path() : (later - 1)->filename());
  std::for_each(all.rbegin(), std::reverse_iterator(later),
                [&](const Path& each) { discard(each, pulse); });
  return static_cast<size_t>(all.end() - later);
}

}  // namespace flotilla::checkpoint
