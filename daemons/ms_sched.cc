#include "command_lines.h"

int main(int argc, char** argv) {
  return flotilla::run_program(flotilla::cluster::Daemon::kScheduler, argc, argv);
}
