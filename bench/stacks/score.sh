#!/usr/bin/env bash
# Records a program with a known call graph, and judges the stacks that fleetprof and perf get from the capture.
#
#   score.sh WORK-FOLDER [CASE...]      cases.sh lists the cases; all run by default
#
# ARM cases run on Debian's kernels under QEMU. Needs root, qemu-system-arm, cpio, perf, python3, Debian's cross
# compilers, and clang and lld 19 for the clang case. BIN may name a folder that already holds fleetprof.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "${1:?give a work folder}" && cd "$1" && shift

# shellcheck source=bench/stacks/cases.sh
. "$repository/bench/stacks/cases.sh"
[ $# -gt 0 ] || set -- "${all_cases[@]}"
bin=${BIN:-$PWD/bin}
[ -n "${BIN:-}" ] || go -C "$repository" build -o "$bin/" ./cmd/fleetprof
export DEBUGINFOD_URLS=

# record CASE leaves perf.data, perf's own stacks and the vDSO in CASE/out.
record() {
  local guest event=cpu-clock call_graph=dwarf,8192
  guest=$(guest_of "$1")
  [ -n "$guest" ] || event=cpu-clock:u
  [[ $1 != *-fp ]] || call_graph=fp
  # The environment is emptied because the main thread's stack copies hold it.
  # perf reads the capture with the unstripped programs in place, which is its best case.
  cat >"$1/job.sh" <<JOB
set -e
env -i /usr/bin/perf --buildid-dir "\$PWD/build-ids" record -e $event -F 997 -m 1024 --call-graph $call_graph -o perf.data -- orders/orders 1500
cp unstripped/* orders/
perf script -i perf.data -F ip,sym --no-inline --no-demangle >out/perf-script.txt
find build-ids -name vdso -type f -exec cp {} out/vdso.so \;
cp perf.data out/
JOB
  if [ -z "$guest" ]; then
    mkdir "$1/run" "$1/out" && cp -r "$1"/{orders,unstripped} "$1/run/" && ln -s ../out "$1/run/out"
    (cd "$1/run" && sh ../job.sh) >"$1/console" 2>&1 || true
  else
    prepare_guest "$1"
    cp -r "$1/unstripped" "root-$guest/payload/"
    sed -i '1a cp -r /payload/* /opt/ && cd /opt && ln -s /out out' "$1/job.sh"
    "$repository/bench/qemu/boot" "$guest" "$1/job.sh" >"$1/console"
    mv "root-$guest/out" "$1/"
  fi
  [ -s "$1/out/perf.data" ] || { echo "$1: nothing was recorded; see $PWD/$1/console" >&2 && exit 1; }
}

# unwind CASE DEBUG-FOLDER prints fleetprof's folded stacks.
unwind() {
  local guest symbols=(--symbols "$1/orders" --symbols "$1/out" --symbols "$2")
  guest=$(guest_of "$1")
  [ -z "$guest" ] || symbols+=(--symbols "root-$guest/lib" --symbols "root-$guest/usr/lib")
  FLEETPROF_CACHE=$2-cache "$bin/fleetprof" stacks "$1/out/perf.data" "${symbols[@]}" --no-inline --no-demangle 2>"$2.log" ||
    { cat "$2.log" >&2 && exit 1; }
}

# perf script prints a sample's frames leaf first, one to a line, with an empty line after them.
fold_perf_script() {
  awk 'NF { stack = $2 (stack == "" ? "" : ";" stack); next } stack != "" { print stack, 1; stack = "" }' "$1"
}

report() {
  judge "$1/$2.folded" >"$1/$2.verdicts"
  printf '%-18s %-26s %s\n' "$1" "$2" "$(head -1 "$1/$2.verdicts")"
}

for name; do
  build_case "$name"
  record "$name"
  case $name in
    armv7-*) cp -r dbg-armhf "$name/debug/" ;;
    arm64-*) cp -r dbg-arm64 "$name/debug/" ;;
  esac
  unwind "$name" "$name/debug" >"$name/fleetprof.folded"
  report "$name" fleetprof
  if [[ $name == armv7-* ]]; then
    # Renaming the section leaves the unwinder only what a stripped system has.
    cp -r "$name/debug" "$name/hidden"
    find "$name/hidden" -name '*.debug' -exec env LC_ALL=C sed -i 's/\.debug_frame\x00/.withheld_cf\x00/g' {} +
    unwind "$name" "$name/hidden" >"$name/fleetprof-no-debug-frame.folded"
    report "$name" fleetprof-no-debug-frame
  fi
  fold_perf_script "$name/out/perf-script.txt" >"$name/perf.folded"
  report "$name" perf
done
echo "The bad stacks are in $PWD/CASE/*.verdicts."
