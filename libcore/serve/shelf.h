#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "serve/model.h"

namespace flotilla::serve {

// The newest sound model in a folder: a model's own, a run's, or one of published models.
class Shelf {
 public:
  struct Stock {
    std::shared_ptr<const Model> model;
    std::string description;  // As `describe_model`.
    uint64_t loads = 0;
    uint64_t refusals = 0;
    bool is_behind = false;  // A newer one has been refused.
  };

  // Throws InputError if there is none.
  Shelf(Path folder, Pulse& pulse);

  // Any thread may ask.
  std::shared_ptr<const Stock> stock() const;
  // One thread calls it, now and then. It logs what it takes and what it refuses.
  void refresh();

 private:
  // Newest first.
  std::vector<Path> list() const;
  // Returns why the newest that it tried was refused.
  std::string take_newest(const std::vector<Path>& folders);

  const Path folder_;
  Pulse& pulse_;
  std::string seen_;  // The sizes and times of the files at the last look.
  std::map<Path, std::string> complaints_;
  double retry_at_ = 0;
  std::vector<std::shared_ptr<const Model>> retired_;  // So that no request pays for their end.
  mutable std::mutex mutex_;
  std::shared_ptr<const Stock> stock_ = std::make_shared<Stock>();
};

}  // namespace flotilla::serve
