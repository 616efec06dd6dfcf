// The process's log, on standard error. Any thread may write to it.
#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace flotilla::log {

enum class Level { kInfo, kWarning, kError };

// Names the process in every later line.
void set_name(std::string name);

// Makes every later line a JSON object, with no footer.
void use_json();

// Keeps later lines off standard error, for a job inside someone else's program.
void hush();

// Appends every later line to `file` as well, in place of any earlier one.
void copy_to(const std::filesystem::path& file);

// Writes one line. Control characters are escaped, so users' text cannot forge another.
void write(Level level, std::string_view message);

// The width of the terminal that shows the log, or 0 if it goes elsewhere.
size_t terminal_width();

// On a terminal, keeps one line below the log, such as a progress bar. Empty removes it.
void set_footer(std::string footer);

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace flotilla::log
