#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <mutex>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::log {
namespace {

constexpr const char* kPattern = "%Y-%m-%d %H:%M:%S.%e %v";

struct State {
  State() {
    logger.set_pattern(kPattern);
    logger.flush_on(spdlog::level::info);
  }
  std::mutex mutex;
  std::string name = "flotilla";
  spdlog::logger logger{"", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

State& state() {
  static State instance;
  return instance;
}

}  // namespace

void set_name(std::string name) {
  const std::lock_guard lock(state().mutex);
  state().name = std::move(name);
}

void copy_to(const std::filesystem::path& file) {
  const std::lock_guard lock(state().mutex);
  try {
    state().logger.sinks().push_back(std::make_shared<spdlog::sinks::basic_file_sink_st>(file));
  } catch (const spdlog::spdlog_ex& error) {
    throw Error("cannot write the log: {}", error.what());
  }
  state().logger.set_pattern(kPattern);
}

void write(Level level, std::string_view message) {
  const char* mark = "";
  if (level == Level::kWarning) mark = "warning: ";
  if (level == Level::kError) mark = "error: ";
  const std::lock_guard lock(state().mutex);
  const std::string line = printable(fmt::format("{}: {}{}", state().name, mark, message));
  state().logger.log(spdlog::level::info, spdlog::string_view_t(line));
}

}  // namespace flotilla::log
