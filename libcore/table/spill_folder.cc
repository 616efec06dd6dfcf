#include "table/spill_folder.h"

#include "base/error.h"
#include "base/hash.h"

namespace flotilla::table {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSpillPrefix = "flotilla-spill-";
constexpr const char* kLockSuffix = ".lock";

void remove_with_lock(const Path& folder) {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  fs::remove(folder.string() + kLockSuffix, ignored);
}

void remove_abandoned(const Path& parent) {
  for (const auto& entry : fs::directory_iterator(parent)) {
    Path path = entry.path();
    if (!path.filename().string().starts_with(kSpillPrefix) || path.extension() != kLockSuffix)
      continue;
    try {
      if (File lock = File::open(path); lock.try_lock()) remove_with_lock(path.replace_extension());
    } catch (const InputError&) {  // It has gone, or is another user's.
    }
  }
}

}  // namespace

// Another process may take a new lock for an abandoned one, and remove it.
SpillFolder::SpillFolder(const Path& parent) {
  try {
    make_folder(parent);
    remove_abandoned(parent);
    do {
      path_ = parent / (kSpillPrefix + random_hex(8));
      lock_ = File::create(path_.string() + kLockSuffix);
    } while (!lock_->try_lock() || !fs::exists(lock_->path()));
  } catch (const std::exception& error) {
    throw InputError("cluster.spill_dir: {}; name a folder on a local disk", error.what());
  }
}

SpillFolder::~SpillFolder() {
  remove_with_lock(path_);
}

uint64_t SpillFolder::free_bytes() const {
  std::error_code ignored;
  return fs::space(path_, ignored).available;
}

}  // namespace flotilla::table
