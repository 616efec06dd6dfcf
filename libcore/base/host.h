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

// Seconds since 1970.
double wall_seconds();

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

// From this call on, SIGHUP is recorded too. `take_hangup` says whether one has come since it was
// last asked.
void catch_hangups();
bool take_hangup();

// Ends the process by a signal. The first process of a container cannot be, and exits as a shell
// would report it.
[[noreturn]] void end_by_signal(int signal);

// "SIGTERM"
std::string signal_name(int signal);

}  // namespace flotilla
