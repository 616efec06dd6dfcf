// What the operating system knows about this host and this process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace flotilla {

std::string host_name();

// The cores that this process may run on.
std::vector<uint32_t> usable_cores();

// Seconds on a clock that never steps.
double monotonic_seconds();

// Asks that the whole huge pages within some memory be such, which makes it quicker to touch.
void prefer_huge_pages(void* memory, size_t bytes);

// The name that top, gdb and perf show for the calling thread.
void name_thread(const std::string& name);

// From this call on, SIGINT and SIGTERM are recorded and no longer end the process. The loops
// that supervise a job poll `caught_signal`, and `main` ends the process by that signal.
void catch_stop_signals();
int caught_signal();
// Whether another came over a second after the first. Those that a supervisor sends to a whole
// group, and that are passed on within it, count as one.
bool is_signal_repeated();

// "SIGTERM"
std::string signal_name(int signal);

}  // namespace flotilla
