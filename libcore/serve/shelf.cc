#include "serve/shelf.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/published.h"
#include "roles/run/output_folder.h"
#include "serve/inference.h"

namespace flotilla::serve {
namespace {

namespace fs = std::filesystem;

constexpr double kRetrySeconds = 2;

std::string state_of(const std::vector<Path>& folders) {
  std::string text;
  for (const Path& folder : folders) {
    std::error_code ignored;
    text += canonical(folder, ignored);
    for (fs::directory_iterator at(folder, ignored), end; at != end; at.increment(ignored)) {
      text += fmt::format(" {} {} {}", at->path().filename().string(), at->file_size(ignored),
                          at->last_write_time(ignored).time_since_epoch().count());
    }
  }
  return text;
}

}  // namespace

Shelf::Shelf(Path folder, Pulse& pulse) : folder_(std::move(folder)), pulse_(pulse) {
  const std::vector<Path> folders = list();
  seen_ = state_of(folders);
  const std::string why = take_newest(folders);
  if (!stock_->model) throw InputError("{}", why);
}

std::shared_ptr<const Shelf::Stock> Shelf::stock() const {
  const std::lock_guard lock(mutex_);
  return stock_;
}

std::vector<Path> Shelf::list() const {
  const roles::OutputPaths run{folder_};
  std::vector<Path> folders = checkpoint::list_published(folder_);
  if (folders.empty()) folders = checkpoint::list_published(run.published());
  std::ranges::reverse(folders);
  std::error_code ignored;
  if (folders.empty()) folders = {exists(run.model(), ignored) ? run.model() : folder_};
  return folders;
}

void Shelf::refresh() {
  std::erase_if(retired_, [](const auto& model) { return model.use_count() == 1; });
  const std::vector<Path> folders = list();
  const std::string now = state_of(folders);
  const bool has_changed = std::exchange(seen_, now) != now;
  // A refusal may have been for want of memory or of descriptors.
  if (!has_changed && (complaints_.empty() || monotonic_seconds() < retry_at_)) return;
  const double began_at = monotonic_seconds();
  take_newest(folders);
  retry_at_ = monotonic_seconds() + std::max(kRetrySeconds, 20 * (monotonic_seconds() - began_at));
}

std::string Shelf::take_newest(const std::vector<Path>& folders) {
  Stock next = *stock();
  const std::shared_ptr<const Model> current = next.model;
  std::map<Path, std::string> complaints;
  for (const Path& folder : folders) {
    try {
      if (current && checkpoint::ModelManifest::read(folder).fingerprint() ==
                         current->manifest().fingerprint())
        break;
      const std::string before = state_of({folder});
      const auto model = std::make_shared<const Model>(folder, pulse_, current.get());
      if (current && state_of({folder}) != before) return "";  // It may be of two versions.
      next.description = describe_model(Batcher(model));
      next.model = model;
      ++next.loads;
      break;
    } catch (const Cancelled&) {
      throw;
    } catch (const std::exception& error) {
      complaints[folder] = error.what();
      if (current && folder.filename() == current->manifest().edition.pass) break;
    }
  }
  if (!next.model) return complaints.rbegin()->second;
  const checkpoint::ModelManifest& own = next.model->manifest();
  for (const auto& [folder, why] : complaints) {
    if (complaints_[folder] == why) continue;
    log::warning("refused {}, so {} is served: {}", folder.string(), own.version(), why);
    ++next.refusals;
  }
  if (next.model != current) {
    log::info("serving version {}, with {}", own.version(), counted(own.table_rows, "table row"));
    if (current) retired_.push_back(current);
  }
  next.is_behind = !complaints.empty();
  complaints_ = std::move(complaints);
  const std::lock_guard lock(mutex_);
  stock_ = std::make_shared<const Stock>(std::move(next));
  return "";
}

}  // namespace flotilla::serve
