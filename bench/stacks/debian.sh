#!/usr/bin/env bash
# Records programs as Debian ships them, stripped, and judges their stacks against the disassembly.
#
#   debian.sh WORK-FOLDER [PROGRAM...]      all run by default; a capture that is there already is only judged
#
# gawk and cmake run on ARMv7 under QEMU; git, jq and gdb on this machine. Needs root, those three, perf,
# qemu-system-arm, cpio, python3-capstone and python3-pyelftools. BIN may name a folder that already holds fleetprof.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "${1:?give a work folder}" && cd "$1" && shift
[ $# -gt 0 ] || set -- gawk cmake git jq gdb
bin=${BIN:-$PWD/bin}
[ -n "${BIN:-}" ] || go -C "$repository" build -o "$bin/" ./cmd/fleetprof
export DEBUGINFOD_URLS='' FLEETPROF_CACHE=$PWD/cache
perf=(perf record -q -N -e cpu-clock:u -m 1024 --call-graph "dwarf,32768")

# record_armhf PROGRAM ARGUMENT... runs it in the guest, where /payload holds the scripts of ./programs.
record_armhf() {
  "$repository/bench/qemu/fetch" armhf "$1"
  mkdir -p root-armhf/payload && cp "$repository"/bench/stacks/programs/* root-armhf/payload/
  echo "${perf[*]} -F 299 -o /tmp/perf.data -- $* && cp /tmp/perf.data /out/$1.data" >"$1.job"
  "$repository/bench/qemu/boot" armhf "$1.job" >"$1.console"
  mv "root-armhf/out/$1.data" .
}

record_here() {
  "${perf[@]}" -F 997 -o "$1.data" -- "$@" >/dev/null
}

record() {
  case $1 in
    gawk) record_armhf gawk -f /payload/words.awk ;;
    cmake) record_armhf cmake -P /payload/lists.cmake ;;
    git) record_here git -C "$repository" log -p -M --stat -n 150 ;;
    jq) record_here jq -n '[range(30000) | {key: "k\(. % 977)", n: .}] | group_by(.key) | map(tojson | gsub("[0-4]"; "x")[:9]) | length' ;;
    gdb) record_here gdb -nx -batch -ex 'info functions a' -ex 'disassemble main' -ex 'print nothing' -ex 'python print(sum(range(10**6)))' "$(command -v gdb)" ;;
    *) echo "there is no program '$1'; give any of: gawk cmake git jq gdb" >&2 && exit 2 ;;
  esac
}

status=0
for program; do
  [ -s "$program.data" ] || record "$program"
  case $program in
    gawk | cmake) folders=(root-armhf/usr/bin root-armhf/{,usr/}lib/arm-linux-gnueabihf) symbols=("${folders[@]/#/--symbols=}") ;;
    *) folders=(/usr/bin /usr/lib/x86_64-linux-gnu) symbols=() ;;
  esac
  echo "$program:"
  "$bin/fleetprof" stacks "$program.data" "${symbols[@]}" --explain=all --explain-limit 100000 >"$program.explained" 2>"$program.log"
  "$repository/bench/stacks/check-calls" "${folders[@]}" <"$program.explained" || status=1
done
exit $status
