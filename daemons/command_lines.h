// The command lines of the three programs. They share one file, so that CLI11 is compiled once.
#pragma once

#include "cluster/environment.h"

namespace flotilla {

// Does what the arguments ask, and returns the exit status or ends the process.
int run_program(cluster::Daemon program, int argc, char** argv);

}  // namespace flotilla
