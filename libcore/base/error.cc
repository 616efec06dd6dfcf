#include "base/error.h"

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace flotilla {

void invariant(bool holds, const char* file, int line) {
  if (holds) return;
  fmt::print(stderr, "{}:{}: an invariant is broken; this is a bug in Flotilla\n", file, line);
  std::abort();
}

std::string system_message(int code) {
  return std::generic_category().message(code);
}

}  // namespace flotilla
