# shellcheck shell=bash
# Sourced by the scripts that need Debian packages.

build_packages=(
  g++ cmake ninja-build ccache pkg-config catch2 flatbuffers-compiler libboost-dev libcli11-dev
  libdnnl-dev libfast-float-dev libflatbuffers-dev libhwy-dev libisal-dev libonnx-dev libprotobuf-dev
  librocksdb-dev libsimdjson-dev libspdlog-dev libssl-dev libxxhash-dev libyaml-cpp-dev libzstd-dev
  nlohmann-json3-dev
  ocl-icd-opencl-dev # oneDNN's CMake package asks for it.
)

# Installs those of the named packages that are missing. Without apt it lists them all.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt here. Make sure that you have your system's equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
    -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
  "${apt[@]}" update >&2 || echo "Going on with the package lists that are there." >&2
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
}

# unpack_packages FOLDER PACKAGE... For servers, which installing would start.
unpack_packages() (
  [[ $(cat "$1/unpacked" 2>/dev/null) != "${*:2}" ]] && command -v apt-get >/dev/null || exit 0
  mkdir -p "$1"
  cd "$1" || exit
  fetch=(apt-get -qq -o Acquire::Retries=3 -o APT::Sandbox::User=root download "${@:2}")
  "${fetch[@]}" || { apt-get -qq update && "${fetch[@]}"; } || exit
  for file in *.deb; do dpkg -x "$file" . && rm "$file"; done
  echo "${*:2}" >unpacked
)

# Debian has no Apache Arrow, and Apache's own wheel carries its C++ libraries and headers.
fetch_arrow() {
  local wheel=pyarrow==27.0.0
  [[ $(cat build/arrow/fetched 2>/dev/null) != "$wheel" ]] && ! pkg-config --exists parquet || return 0
  install_packages ca-certificates python3-pip
  rm -rf build/arrow
  echo "Fetching $wheel" >&2
  PATH=/usr/bin:$PATH python3 -m pip install --quiet --disable-pip-version-check --no-deps \
    --only-binary :all: --root-user-action ignore --target build/arrow "$wheel" >&2 &&
    echo "$wheel" >build/arrow/fetched
}

install_build_packages() {
  install_packages "${build_packages[@]}"
  fetch_arrow || echo "Going on without Apache Arrow, and so without Parquet, ORC and S3." >&2
}

# configure FOLDER [CMAKE_OPTION...]. A folder that is configured already keeps its generator.
configure() {
  if command -v ninja >/dev/null; then export CMAKE_GENERATOR=Ninja; fi
  cmake -S . -B "$@" --log-level=WARNING >&2
}
