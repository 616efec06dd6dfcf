// stand_in_checks NAME [planted]. It exits 0 if that check's result is right.
#include "kit.h"

int main(int count, char** words) {
  checks::Checks all = checks::kernel_checks();
  all.merge(checks::nccl_checks());
  all.merge(checks::numeric_checks());
  const auto check = count > 1 ? all.find(words[1]) : all.end();
  if (check == all.end()) {
    for (const auto& [name, function] : all) std::puts(name.c_str());
    return 2;
  }
  if (check->second(count > 2)) return 0;
  std::fputs("wrong result\n", stderr);
  return 1;
}
