# shellcheck shell=bash
# What the scripts share. It writes only to standard error and never reads standard input, which are the program's.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
build=${PUNA_BUILD:-$root/build}
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

say() { echo "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$root/scripts/$(basename "$(readlink -f "$0")")"; }

# Shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) && return
    say "$output"
    return 1
}

is_present() {
    case $1 in
    *.pc) pkg-config --exists "${1%.pc}" ;;
    *.h) echo "#include <$1>" | "${CC:-cc}" -E - ;;
    *.py) python3 -c "import ${1%.py}" ;;
    /*) test -e "$1" ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# Each argument is SIGN=PACKAGE: a Debian package, after the program, pkg-config file, header, Python module or path
# that shows it to be there.
need() {
    local pair missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    for pair in "$@"; do
        is_present "${pair%=*}" || missing+=("${pair##*=}")
    done
    ((${#missing[@]})) || return 0
    is_present apt-get || die "install what Debian calls ${missing[*]}, then run this again"
    if [[ $(id -u) != 0 ]]; then
        is_present sudo || die "as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    say "Installing missing packages with apt-get: ${missing[*]}"
    quietly "${apt[@]}" update || say "Going on with the package lists at hand."
    quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}" || die "could not install ${missing[*]}"
}

vulkan_packages=(glslc=glslc vulkan/vulkan_core.h=libvulkan-dev)

# Takes more for `need`.
need_build_packages() {
    # Linux shows AMD's, Intel's and most other GPUs there.
    if [[ -e /dev/dri ]] && is_present apt-get; then set -- "$@" "${vulkan_packages[@]}"; fi
    if [[ -d /etc/OpenCL/vendors ]] && is_present apt-get; then set -- "$@" CL/cl_ext.h=opencl-c-headers; fi
    need stdio.h=build-essential cmake=cmake ninja=ninja-build pkg-config=pkg-config jansson.pc=libjansson-dev \
        libpcre2-8.pc=libpcre2-dev libutf8proc.pc=libutf8proc-dev libxxhash.pc=libxxhash-dev \
        libcurl.pc=libcurl4-openssl-dev libcrypto.pc=libssl-dev libedit.pc=libedit-dev libevent.pc=libevent-dev \
        libjpeg.pc=libjpeg-dev spng.pc=libspng-dev libwebpdemux.pc=libwebp-dev sndfile.pc=libsndfile1-dev \
        libmpg123.pc=libmpg123-dev soxr.pc=libsoxr-dev /etc/ssl/certs=ca-certificates \
        "$@"
}

# Sets `python` to an interpreter that has the packages of a requirements file.
need_python() {
    python=${PUNA_PYTHON:-$root/.venv/bin/python}
    [[ -z ${PUNA_PYTHON:-} ]] || return 0
    local installed
    installed=$root/.venv/installed-$(basename "$1")
    cmp -s "$1" "$installed" && [[ -x $python ]] && return
    need ensurepip.py=python3-venv
    say "Installing the Python packages of ${1#"$root"/} in .venv"
    [[ -x $python && -e $root/.venv/bin/pip ]] || quietly python3 -m venv --clear "$root/.venv"
    quietly "$python" -m pip install --requirement "$1" || die "could not install the Python packages"
    cp "$1" "$installed"
}

has_nvcc() {
    is_present nvcc || [[ -x ${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}/bin/nvcc ]]
}

has_nvidia_gpu() { [[ $(nvidia-smi -L 2>/dev/null </dev/null) == *"GPU 0"* ]]; }

# Configures $build with the CUDA module for this machine's GPU, if it has one. Arguments go to CMake.
configure() {
    local options=(-DPUNA_CUDA=OFF) extra
    read -ra extra <<<"${PUNA_CMAKE_ARGS:-}"
    if has_nvidia_gpu; then
        if has_nvcc; then
            options=(-DPUNA_CUDA=ON -DPUNA_CUDA_ARCH=native)
        else
            say "There is an NVIDIA GPU but no nvcc, so Puna will use the CPU. Install the CUDA toolkit to use the GPU."
        fi
    fi
    [[ -e $build/CMakeCache.txt ]] || options+=(-G Ninja)
    quietly cmake -S "$root" -B "$build" "${options[@]}" "${extra[@]}" "$@" || die "could not configure $build"
}

# Folds the build's steps into one line, which is erased at the end.
show_progress() {
    local line
    while IFS= read -r line; do
        case $line in
        *"Re-checking globbed"* | *"GLOB mismatch"* | "ninja: no work"*) ;;
        \[*\]\ *) printf '\r\033[Kbuilding %s]' "${line%%]*}" ;;
        *) printf '\r\033[K%s\n' "$line" ;;
        esac
    done
    printf '\r\033[K'
}

compile() {
    [[ -e $build/puna || -e $build/puna.exe || -e $build/seeds ]] || say "Building in $build"
    local command=(cmake --build "$build" --parallel "$jobs" --target "$@")
    if [[ -t 2 ]]; then
        "${command[@]}" 2>&1 </dev/null | show_progress >&2
    else
        quietly "${command[@]}"
    fi || die "the build failed; if that was in CUDA code, PUNA_CMAKE_ARGS=-DPUNA_CUDA=OFF leaves it out"
}
