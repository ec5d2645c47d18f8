#!/bin/bash
# Builds gateway.c for ARMv7, arm64 and x86-64, and records each build with perf.
#
# Usage: record.sh QEMU_FOLDER
#
# QEMU_FOLDER holds two scripts: `fetch ARCH` unpacks a Debian system into
# root-ARCH, and `boot ARCH JOB` runs a job there under an ARM kernel.
# Needs root on an x86-64 host, perf, zstd and Debian's cross compilers.
set -euo pipefail

if [ $# -ne 1 ]; then
  echo "usage: $0 QEMU_FOLDER" >&2
  exit 2
fi
qemu=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# build FOLDER COMPILER FLAG...
build() {
  mkdir -p "$here/$1"
  (cd "$here" && "${@:2}" -O2 -g -ffreestanding -nostdlib -static -fno-pie -no-pie -fno-stack-protector \
    -fomit-frame-pointer -funwind-tables -ffile-prefix-map="$here"=. -Wall -Wextra -Wl,--build-id \
    -o "$1/gateway" gateway.c)
}

# job HOST: prints the commands that record /opt/gateway into /opt/perf.data.
# Stack copies hold the environment, so it has only the two fixed variables that perf adds.
job() {
  echo "hostname $1 && cd /opt && env -i /usr/bin/perf record -q -N --no-bpf-event -e cpu-clock:u -F 997 -k monotonic" \
    "--call-graph dwarf,2048 -o perf.data /opt/gateway"
}

# record_guest FOLDER DEBIAN_ARCH HOST
record_guest() {
  "$qemu/fetch" "$2"
  install -D "$here/$1/gateway" "root-$2/payload/gateway"
  echo "cp /payload/gateway /opt/ && $(job "$3") && cp perf.data /out/" >job.sh
  "$qemu/boot" "$2" job.sh
  zstd -qf -19 "root-$2/out/perf.data" -o "$here/$1/perf.data.zst"
}

# record_host FOLDER HOST: private namespaces keep the host's own name and paths out of the capture.
record_host() {
  mkdir opt
  cp "$here/$1/gateway" opt/
  unshare --mount --uts sh -c "mount --bind opt /opt && $(job "$2")"
  zstd -qf -19 opt/perf.data -o "$here/$1/perf.data.zst"
}

cd "$work"
build armv7 arm-linux-gnueabihf-gcc -mthumb -DSCALE=1
build arm64 aarch64-linux-gnu-gcc -DSCALE=1
build x86-64 x86_64-linux-gnu-gcc -DSCALE=30
record_host x86-64 server-1
record_guest armv7 armhf sensor-1
record_guest arm64 arm64 edge-1
chmod 644 "$here"/*/perf.data.zst
