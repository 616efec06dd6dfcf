# shellcheck shell=bash

suppressions=$(realpath "${BASH_SOURCE[0]%/*}")/thread_sanitizer.txt
export TSAN_OPTIONS="suppressions='$suppressions'"

# Older sanitizers cannot start under the wide address randomisation of newer kernels.
steadily() {
  if setarch --addr-no-randomize true 2>/dev/null; then setarch --addr-no-randomize "$@"; else "$@"; fi
}
