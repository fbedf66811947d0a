# Sourced by quickstart, check and .ci/run: installs what is missing and builds.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
# Where build_targets builds, and what it first configures that folder with.
build_folder=$build
cmake_options=()
# Without root, Debian's packages are unpacked here instead of installed.
sysroot=$build/sysroot

build_packages=(cmake ninja-build ccache clang-22 lld-22 libmlir-22-dev
  mlir-22-tools llvm-22-dev llvm-22-tools libgomp1 libgtest-dev libzstd-dev
  zlib1g-dev python3 python3-dev python3-pip ca-certificates)
# With this, the runtime is also built for Arm.
[[ $HOSTTYPE != x86_64 ]] || build_packages+=(libstdc++-12-dev-arm64-cross)

say() { printf '==> %s\n' "$*" >&2; }
die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

is_debian_12() {
  [[ -r /etc/os-release ]] &&
    (. /etc/os-release && [[ $ID == debian && ${VERSION_ID:-} == 12 ]])
}

# Prints the first of the given programs that is on the PATH.
first_program() {
  local name
  for name; do command -v "$name" && return; done
  return 1
}

# Puts the unpacked packages, if there are any, ahead of the system's.
enter_sysroot() {
  [[ -d $sysroot/usr && :$PATH: != *":$sysroot/usr/bin:"* ]] || return 0
  local libraries=$sysroot/usr/lib/$HOSTTYPE-linux-gnu
  local certificates=$sysroot/certificates.pem
  export PATH=$sysroot/usr/bin:$PATH
  export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export CMAKE_PREFIX_PATH=$sysroot/usr:$sysroot/usr/lib/llvm-22
  export PYTHONPATH=$sysroot/usr/lib/llvm-22/utils/lit
  export CFLAGS=--sysroot=$sysroot CXXFLAGS=--sysroot=$sysroot
  # Unlike a RUNPATH, an RPATH also serves the libraries' own dependencies, so
  # the built tools run outside this environment.
  export LDFLAGS=-Wl,--disable-new-dtags,-rpath,$libraries
  if [[ ! -e /etc/ssl/certs/ca-certificates.crt ]]; then
    cat "$sysroot"/usr/share/ca-certificates/mozilla/*.crt >"$certificates"
    export PIP_CERT=${PIP_CERT:-$certificates}
  fi
}

# Downloads packages with their missing dependencies and lays them over links to
# the system's headers and libraries, which gives the compiler one whole tree.
unpack_packages() {
  local apt=$build/apt directory archive link
  local options=(-qq -o Debug::NoLocking=1 -o "Dir::State::Lists=$apt/lists"
    -o "Dir::Cache=$apt")
  mkdir -p "$apt"/{lists,archives}/partial "$sysroot/usr/lib"
  apt-get "${options[@]}" update
  apt-get "${options[@]}" install -y --download-only --no-install-recommends "$@"
  for directory in bin lib lib64 sbin; do
    mkdir -p "$sysroot/usr/$directory"
    ln -sfn "usr/$directory" "$sysroot/$directory"
  done
  for directory in include lib64 lib/{gcc,llvm-22,"$HOSTTYPE-linux-gnu"}; do
    [[ ! -d /usr/$directory ]] ||
      cp -rsn "/usr/$directory" "$sysroot/usr/$(dirname "$directory")"
  done
  for archive in "$apt"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$archive" |
      tar -x -C "$sysroot" --keep-directory-symlink --skip-old-files
  done
  find "$sysroot" -xtype l -lname '/*' | while read -r link; do
    ln -sfn "$sysroot$(readlink "$link")" "$link"
  done
  # LLVM's libraries look for their dependencies only in $ORIGIN/../lib.
  ln -sfn "$HOSTTYPE-linux-gnu" "$sysroot/usr/lib/lib"
  cp -sn "$sysroot/usr/lib/$HOSTTYPE-linux-gnu"/*.so.* "$sysroot/usr/lib/llvm-22/lib"
  rm -r "$apt"
  printf '%s\n' "$@" >>"$sysroot/packages"
}

install_debian_packages() {
  local package missing=() elevate=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>&1) == installed ]] ||
      grep -qsxF "$package" "$sysroot/packages" || missing+=("$package")
  done
  if ((${#missing[@]})); then
    if ((EUID == 0)) || { sudo -n true 2>/dev/null && elevate=(sudo); }; then
      say "installing ${missing[*]}"
      "${elevate[@]}" apt-get -qq update
      "${elevate[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install -y --no-install-recommends "${missing[@]}"
    else
      say "not root: unpacking ${missing[*]} into $sysroot"
      unpack_packages "${missing[@]}"
    fi
  fi
  enter_sysroot
}

explain_requirements() {
  die "$1 was not found, and packages are installed automatically on Debian 12 only.
Braid needs a C++17 compiler, CMake 3.20, Ninja, GoogleTest, GNU OpenMP, Python 3.11
with pip, and LLVM and MLIR 22 with lit, FileCheck and lld.
  Debian and Ubuntu, with apt.llvm.org where needed:
    apt-get install ${build_packages[*]}
  Elsewhere: install or build LLVM 22 with MLIR and its utilities, then set
    MLIR_DIR=<prefix>/lib/cmake/mlir"
}

# Installs the packages for a build, and any others given.
install_packages() {
  if is_debian_12; then
    install_debian_packages "${build_packages[@]}" "$@"
    return
  fi
  local program
  for program in cmake ninja python3; do
    command -v "$program" >/dev/null || explain_requirements "$program"
  done
  [[ -d ${MLIR_DIR:-/usr/lib/llvm-22/lib/cmake/mlir} ]] ||
    first_program mlir-tblgen >/dev/null || explain_requirements "MLIR 22"
}

# Installs a requirements file into build/venv, unless it is there already.
install_python_packages() {
  local stamp
  stamp=$build/venv/installed-$(cksum <"$1" | cut -d' ' -f1)
  [[ ! -e $stamp ]] || return 0
  say "installing ${1#"$root/"} into $build/venv"
  create_venv
  python3 -m pip --python "$build/venv/bin/python" install -q -r "$1"
  touch "$stamp"
  # CMake looks for Python packages, and so has to run again.
  touch -c "$build/CMakeCache.txt"
}

# Installs what the tests need, and any other packages given.
install_test_packages() {
  local packages=(qemu-user libomp-22-dev "$@")
  [[ $HOSTTYPE != x86_64 ]] || packages+=(libxsmm-dev)
  install_packages "${packages[@]}"
  install_python_packages "$root/test/requirements.txt"
}

create_venv() {
  [[ -x $build/venv/bin/python ]] || python3 -m venv --without-pip "$build/venv"
}

# Builds the given targets, or all. An existing folder keeps its configuration.
build_targets() {
  if [[ ! -e $build_folder/build.ninja ]]; then
    create_venv
    local options=(-DCMAKE_BUILD_TYPE=Release
      "-DPython3_EXECUTABLE=$build/venv/bin/python" "${cmake_options[@]}")
    [[ -z ${MLIR_DIR:-} ]] || options+=("-DMLIR_DIR=$MLIR_DIR")
    if [[ -z ${CXX:-} ]] && command -v clang++-22 >/dev/null; then
      options+=(-DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22)
      ! command -v ld.lld-22 >/dev/null || local -x LDFLAGS="${LDFLAGS:-} -fuse-ld=lld"
    fi
    ! command -v ccache >/dev/null || options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
    cmake -S "$root" -B "$build_folder" -G Ninja --log-level=WARNING "${options[@]}"
  fi
  # Without this, ccache skips every file that uses the precompiled header.
  CCACHE_SLOPPINESS=pch_defines,time_macros ninja -C "$build_folder" -j "$(nproc)" "$@"
}
