#include "roles/run/verdict.h"

#include <new>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace flotilla::roles {

Verdict Verdict::of(const std::exception& error, std::string node) {
  const bool is_input = dynamic_cast<const InputError*>(&error) != nullptr;
  const bool is_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return {is_input ? wire::Outcome::BadInput : wire::Outcome::Failed,
          is_memory ? "out of memory; lower the batch size or the layers' widths, or add pservers"
                    : error.what(),
          std::move(node)};
}

Verdict Verdict::of(const wire::FailureT& failure, const std::string& sender) {
  return {failure.outcome == wire::Outcome::BadInput ? failure.outcome : wire::Outcome::Failed,
          sender + ": " + failure.message, failure.culprit.empty() ? sender : failure.culprit};
}

void Verdict::log() const {
  if (!message.empty()) log::write(finished() ? log::Level::kInfo : log::Level::kError, message);
}

}  // namespace flotilla::roles
