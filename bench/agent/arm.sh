#!/usr/bin/env bash
# Runs fleetprof-agent on real ARM kernels under QEMU, and judges its stacks against the workload's call graph.
#
#   arm.sh WORK-FOLDER [CASE...]      CASE is an ARM case of bench/stacks/cases.sh
#
# A guest has no network, so its agent spools all that it samples. An agent on
# this machine then delivers that spool, binaries included, to a server.
# Needs root, qemu-system-arm, cpio, Debian's cross compilers, python3 and duckdb. BIN may name a folder
# that already holds fleetprof, arm/fleetprof-agent and arm64/fleetprof-agent.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "${1:?give a work folder}" && cd "$1" && shift
[ $# -gt 0 ] || set -- armv7-thumb-gcc arm64-pac armv7-compat

# shellcheck source=bench/agent/guest.sh
. "$repository/bench/agent/guest.sh"
# shellcheck source=bench/stacks/cases.sh
. "$repository/bench/stacks/cases.sh"
build arm arm64

# sample CASE leaves the guest's spool in CASE/spool.
sample() {
  local guest goarch=arm64
  guest=$(guest_of "$1")
  [ "$guest" = arm64 ] || goarch=arm
  prepare_guest "$1"
  cp "$bin/$goarch/fleetprof-agent" "root-$guest/payload/"
  cat >"$1/job.sh" <<'JOB'
cp -r /payload/* /opt/
/opt/fleetprof-agent --server http://127.0.0.1:1 --spool /tmp/spool --frequency 199 2>/tmp/log &
until grep -qs -e sampling -e agent: /tmp/log; do sleep 1; done; sleep 3
/opt/orders/orders 5000 >/dev/null
grep VmHWM /proc/$!/status >>/out/memory
kill $!; wait
cp -r /tmp/spool /tmp/log /out/
JOB
  "$qemu/boot" "$guest" "$1/job.sh" >"$1/console"
  mv "root-$guest"/out/* "$1/"
}

for name; do
  build_case "$name"
  sample "$name"
  # The debug files go in first, as a build would add them.
  "$bin/fleetprof" symbols add "$name/debug" --store "$name/store" >/dev/null 2>&1
  deliver "$name"
  echo "$name: $(grep -m1 -o 'samples=.* lost_by_kernel=[0-9]*' "$name/log"), $(tr -s '\t ' ' ' <"$name/memory")"
  duckdb -noheader -list -c "SELECT array_to_string(list_reverse([coalesce(nullif(system_names[i], ''), '[unknown]')
      FOR i IN range(1, len(stack) + 1) IF NOT inlined[i]]), ';') || ' ' || samples
    FROM '$name/store/samples/**/*.parquet' WHERE process = 'orders'" >"$name/folded"
  judge "$name/folded"
done
