#!/usr/bin/env bash
# Run Python for arm64 under qemu, on a Debian machine of another architecture.
# Usage: test_arm.sh HOST_PYTHON ARGUMENTS...  The first run fills .venv-arm; it needs no root.
set -euo pipefail
host_python=$1
shift
root=$PWD/.venv-arm

if [ ! -e "$root/installed" ]; then
    mkdir -p "$root"/apt/{lists,archives}/partial
    touch "$root/apt/status"  # with nothing installed, apt fetches every dependency
    apt=(apt-get -qq -o "Dir::State::Lists=$root/apt/lists" -o "Dir::Cache=$root/apt"
        -o "Dir::State::Status=$root/apt/status" -o Debug::NoLocking=1
        -o APT::Architectures::=arm64 -o APT::Install-Recommends=0)
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only python3:arm64 libstdc++6:arm64 libgomp1:arm64
    (cd "$root/apt/archives" && "${apt[@]}" download qemu-user-static)
    for package in "$root"/apt/archives/*.deb; do
        dpkg-deb -x "$package" "$root"
    done
    version=$(readlink "$root/usr/bin/python3")
    "$host_python" -m pip install --quiet --no-compile --target "$root/packages" \
        --python-version "${version#python}" --only-binary=:all: \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
        --platform manylinux_2_24_aarch64 --platform manylinux2014_aarch64 . pytest hypothesis
    touch "$root/installed"
fi

PYTHONHOME=$root/usr PYTHONPATH=$PWD/src:$root/packages NUMBA_CACHE_DIR=$root/compiled \
    exec "$root/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$root" "$root/usr/bin/python3" "$@"
