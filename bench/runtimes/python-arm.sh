#!/usr/bin/env bash
# Samples Debian's Python on real ARM kernels under QEMU, and judges its frames against a known call graph.
#
#   python-arm.sh WORK-FOLDER [GUEST...]      GUEST is armhf or arm64
#
# Needs ../shared, root, qemu-system-arm and cpio. BIN is as for bench/agent/arm.sh.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
shared=${SHARED:-$repository/../shared}/runtimes
mkdir -p "${1:?give a work folder}" && cd "$1" && shift
[ $# -gt 0 ] || set -- armhf arm64
# shellcheck source=bench/agent/guest.sh
. "$repository/bench/agent/guest.sh"
build arm arm64

for guest; do
  "$qemu/fetch" "$guest"
  rm -rf "$guest" "root-$guest"/{payload,out} && mkdir "$guest" "root-$guest/payload"
  cp "$bin/${guest%hf}/fleetprof-agent" "$shared/workloads/work.py" "root-$guest/payload/"
  # Emulation stretches Python's start, so the agent joins a process that has reached the workload.
  cat >"$guest/job.sh" <<'JOB'
cp -r /payload/* /opt/
python3.11 -c 'import random, zlib; code = compile(open("/opt/work.py").read(), "work.py", "exec"); open("/tmp/started", "w"); exec(code)' 1000 &
until [ -e /tmp/started ]; do sleep 1; done
/opt/fleetprof-agent --server http://127.0.0.1:1 --spool /tmp/spool --frequency 199 --pid $! --duration 5s 2>/tmp/log
kill $!
cp -r /tmp/spool /tmp/log /out/
JOB
  "$qemu/boot" "$guest" "$guest/job.sh" >"$guest/console"
  mv "root-$guest"/out/* "$guest/"
  deliver "$guest"
  printf '%s: ' "$guest"
  "$bin/fleetprof" query --store "$guest/store" --format folded | tee "$guest/folded" | "$shared/check" python
done
