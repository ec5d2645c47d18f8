#!/usr/bin/env bash
# Runs fleetprof-agent on real ARM kernels under QEMU, and judges its stacks against the workload's call graph.
#
#   arm.sh WORK-FOLDER [CASE...]      CASE is a folder of ../shared/corpus
#
# A guest has no network, so its agent spools all that it samples. An agent on
# this machine then delivers that spool, binaries included, to a server.
# Needs root, qemu-system-arm, cpio, zstd and duckdb. BIN may name a folder
# that already holds fleetprof, arm/fleetprof-agent and arm64/fleetprof-agent.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "${1:?give a work folder}" && cd "$1" && shift
[ $# -gt 0 ] || set -- armv7-thumb-gcc arm64-pac armv7-compat

# shellcheck source=bench/agent/guest.sh
. "$repository/bench/agent/guest.sh"
build arm arm64

# sample CASE leaves the guest's spool in CASE/spool.
sample() {
  local kernel=arm64 goarch=arm64
  case $1 in armv7-compat) ;; armv7-*) kernel=armhf goarch=arm ;; esac
  [ -d root-$kernel ] || "$shared/qemu/fetch" $kernel >/dev/null
  rm -rf root-$kernel/{payload,out} && mkdir root-$kernel/payload
  cp -r "$bin/$goarch/fleetprof-agent" "$1/opt/orders" root-$kernel/payload/
  if [ "$1" = armv7-compat ]; then
    tar -C root-$kernel --keep-directory-symlink --exclude='*/debug' --exclude=vdso -xf "$shared/corpus/system/armv7.tar.zst"
    chmod +x root-$kernel/lib/arm-linux-gnueabihf/ld-linux-armhf.so.3
    ln -sf arm-linux-gnueabihf/ld-linux-armhf.so.3 root-$kernel/lib/
    ln -sf libstdc++.so.6.0.30 root-$kernel/usr/lib/arm-linux-gnueabihf/libstdc++.so.6
  fi
  cat >"$1/job.sh" <<'JOB'
cp -r /payload/* /opt/
/opt/fleetprof-agent --server http://127.0.0.1:1 --spool /tmp/spool --frequency 199 2>/tmp/log &
until grep -qs -e sampling -e agent: /tmp/log; do sleep 1; done; sleep 3
LD_LIBRARY_PATH=/opt/orders /opt/orders/orders 5000 >/dev/null
grep VmHWM /proc/$!/status >>/out/memory
kill $!; wait
cp -r /tmp/spool /tmp/log /out/
JOB
  "$shared/qemu/boot" $kernel "$1/job.sh" >"$1/console"
  mv root-$kernel/out/* "$1/"
}

for name; do
  rm -rf "$name" && mkdir "$name"
  tar -C "$name" -xf "$shared/corpus/$name/symbols.tar.zst"
  sample "$name"
  # The debug files go in first, as a build would add them.
  "$bin/fleetprof" symbols add "$name/usr/lib/debug" --store "$name/store" >/dev/null 2>&1
  deliver "$name"
  echo "$name: $(grep -m1 -o 'samples=.* lost_by_kernel=[0-9]*' "$name/log"), $(tr -s '\t ' ' ' <"$name/memory")"
  duckdb -noheader -list -c "SELECT array_to_string(list_reverse([coalesce(nullif(system_names[i], ''), '[unknown]')
      FOR i IN range(1, len(stack) + 1) IF NOT inlined[i]]), ';') || ' ' || samples
    FROM '$name/store/samples/**/*.parquet' WHERE process = 'orders'" >"$name/folded"
  "$shared/corpus/check-stacks" "$shared/corpus/workload/edges.txt" "$name/folded" || true
done
