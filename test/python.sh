# shellcheck shell=bash
# Sourced by the scripts that need Python packages.

# PyTorch and its like take gigabytes, so checkouts share them.
shared_cache=${XDG_CACHE_HOME:-$HOME/.cache}/flotilla
full_environment=$shared_cache/full

# make_environment FOLDER REQUIREMENTS. It does nothing if they are installed.
make_environment() {
  cmp -s "$2" "$1/installed.txt" && return
  install_packages python3 python3-venv ca-certificates
  PATH=/usr/bin:$PATH python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2" >&2 &&
    cp "$2" "$1/installed.txt"
}

make_full_environment() {
  make_environment "$full_environment" test/requirements-full.txt
}
