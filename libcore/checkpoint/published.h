// A run's folder of published models: one for each pass, under its name, and the link `latest`.
#pragma once

#include <optional>

#include "checkpoint/saved_model.h"

namespace flotilla::checkpoint {

// Oldest first.
std::vector<Path> list_published(const Path& folder);
// Unset if there is none, or if its chain has a gap.
std::optional<ModelManifest> newest_published(const Path& folder);

// Points `latest` at the newest, and removes what is older than the last so many bases.
void tidy_published(const Path& folder, size_t bases, Pulse& pulse);
// Removes those of later passes, and returns their number.
size_t withdraw_after(const Path& folder, const std::string& pass, Pulse& pulse);

}  // namespace flotilla::checkpoint
