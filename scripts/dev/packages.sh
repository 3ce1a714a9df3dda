# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing, then configures and builds.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

BUILD_PACKAGES=(
  g++ cmake ninja-build ccache openmpi-bin libopenmpi-dev libeigen3-dev libopenblas-dev libfmt-dev
  nlohmann-json3-dev libcli11-dev zlib1g-dev libpcre2-dev libutf8proc-dev libcsv-dev libdlpack-dev
  libdnnl-dev gemmi-dev catch2 python3-dev python3-venv
)

installed() { [ "$(dpkg-query -W -f='${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }

# Installs those of the named Debian packages that are missing, and says so.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu; assuming that the like of these are installed: $*" >&2
    return
  fi
  local missing=() name as_root=()
  for name in "$@"; do
    # Catch2 3 comes as libcatch2-dev.
    installed "$name" || { [ "$name" = catch2 ] && installed libcatch2-dev; } || missing+=("$name")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" -ne 0 ]; then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  echo "Installing missing packages: ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  if [[ " ${missing[*]} " == *" catch2 "* ]] && apt-cache show libcatch2-dev 2>/dev/null | grep -q '^Version'; then
    missing=("${missing[@]/#catch2/libcatch2-dev}")
  fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Makes build/venv, with what the Python package's build, its tests and the linters need. With SHARDGRAD_TEST_EXTRAS
# set, that includes the optional packages, whose tests are otherwise skipped. PyTorch is large.
PYTHON=$ROOT/build/venv/bin/python
install_python_packages() {
  local wanted=(nanobind==3.1.0 cxxheaderparser numpy pytest ruff==0.17.8 mypy==2.5.0)
  [ -z "${SHARDGRAD_TEST_EXTRAS:-}" ] || wanted+=(torch transformers matplotlib mpi4py)
  [ -x "$PYTHON" ] || python3 -m venv "$ROOT/build/venv"
  "$PYTHON" -m pip install --quiet --disable-pip-version-check --no-compile "${wanted[@]}" >&2
}

# Configures a build folder, with any further arguments for CMake.
configure() {
  local folder=$1 generator=()
  shift
  [ -f "$folder/CMakeCache.txt" ] || generator=(-G Ninja)
  cmake -S "$ROOT" -B "$folder" "${generator[@]}" --log-level=WARNING "$@" >&2
}

# Builds the named targets of a folder, or all, with a job for each core that has 1.5 GiB to itself.
build() {
  local folder=$1 jobs
  shift
  jobs=$(awk -v cores="$(nproc)" '/MemAvailable/ { n = int($2 / 1500000); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)
  cmake --build "$folder" --parallel "$jobs" ${1:+--target} "$@" >&2
}
