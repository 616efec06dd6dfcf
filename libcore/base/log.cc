#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <memory>
#include <mutex>

#include "base/error.h"
#include "base/text.h"

namespace flotilla::log {
namespace {

constexpr const char* kPattern = "%Y-%m-%d %H:%M:%S.%e %v";
constexpr const char* kJsonPattern = R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z",%v})";

constexpr size_t kMostFileBytes = 4 << 20;
constexpr size_t kOlderFiles = 2;

std::atomic<bool> is_json{false};
std::atomic<bool> is_hushed{false};

struct State {
  State() {
    logger.set_pattern(kPattern);
    logger.flush_on(spdlog::level::info);
  }
  std::mutex mutex;
  std::string name = "flotilla";
  std::string footer;
  spdlog::logger logger{"", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

State& state() {
  static State instance;
  return instance;
}

// Replaces the terminal's last line, and leaves the cursor at its start.
void redraw(std::string_view text) {
  if (terminal_width() == 0) return;
  const std::string bytes = fmt::format("\r\x1b[K{}\r", text);
  std::fwrite(bytes.data(), 1, bytes.size(), stderr);
}

}  // namespace

size_t terminal_width() {
  winsize size{};
  if (is_json || is_hushed || ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

void set_footer(std::string footer) {
  const std::lock_guard lock(state().mutex);
  if (state().footer == footer) return;
  state().footer = std::move(footer);
  redraw(state().footer);
}

void set_name(std::string name) {
  const std::lock_guard lock(state().mutex);
  state().name = std::move(name);
}

void use_json() {
  const std::lock_guard lock(state().mutex);
  is_json = true;
  state().logger.set_pattern(kJsonPattern);
}

void hush() {
  const std::lock_guard lock(state().mutex);
  is_hushed = true;
  state().logger.sinks()[0]->set_level(spdlog::level::off);
}

void copy_to(const std::filesystem::path& file) {
  const std::lock_guard lock(state().mutex);
  try {
    state().logger.sinks().resize(1);
    state().logger.sinks().push_back(
        std::make_shared<spdlog::sinks::rotating_file_sink_st>(file, kMostFileBytes, kOlderFiles));
  } catch (const spdlog::spdlog_ex& error) {
    throw Error("cannot write the log: {}", error.what());
  }
  state().logger.set_pattern(is_json ? kJsonPattern : kPattern);
}

void write(Level level, std::string_view message) {
  const std::string word = level == Level::kInfo      ? "info"
                           : level == Level::kWarning ? "warning"
                                                      : "error";
  const std::lock_guard lock(state().mutex);
  const std::string line =
      is_json ? fmt::format(R"("level":"{}","node":{},"message":{})", word,
                            double_quoted(state().name), double_quoted(message))
              : printable(fmt::format("{}: {}{}", state().name,
                                      level == Level::kInfo ? "" : word + ": ", message));
  redraw("");
  state().logger.log(spdlog::level::info, spdlog::string_view_t(line));
  if (!state().footer.empty()) redraw(state().footer);
}

}  // namespace flotilla::log
