#!/usr/bin/env bash
# Samples a Go HTTP server, a cgo program and a Node HTTP server with fleetprof and with perf record -g at once,
# and prints each one's share of whole stacks. One test judges both: a stack must hold a function that starts a thread.
#
#   servers.sh WORK-FOLDER [SECONDS]
#
# Needs perf, node, curl, gcc and glibc's debug files. FLEETPROF may name a program that is already built.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
programs=$repository/bench/stacks/testdata seconds=${2:-10}
mkdir -p "${1:?give a work folder}" && cd "$1"
export DEBUGINFOD_URLS='' FLEETPROF_CACHE=$PWD/cache
fleetprof=${FLEETPROF:-$PWD/fleetprof}
[ -n "${FLEETPROF:-}" ] || go -C "$repository" build -o "$fleetprof" ./cmd/fleetprof
go build -o gohttp "$programs/gohttp/main.go"
go build -o cgo "$programs/cgo/main.go"

roots='runtime[.](goexit|mcall|mstart|rt0_go)|__libc_start_(call_)?main|start_thread|_dl_start'

# compare NAME COMMAND... runs a program that prints a line once it is ready, and loads it if that is an address.
compare() {
  local name=$1 ready
  shift
  rm -rf "$name.store" "$name.ready" && mkfifo "$name.ready"
  # The copy is the agent's. The rate decides only how many samples there are to judge.
  # shellcheck disable=SC2016 # The inner shell expands them.
  "$fleetprof" record --store "$name.store" -F 499 --stack-bytes 16KiB -- \
    perf record -q -N -g -e cpu-clock -F 499 -o "$name.data" -- \
    sh -c 'exec timeout "$@" >"$0"' "$name.ready" "$seconds" "$@" >"$name.log" 2>&1 &
  read -r ready <"$name.ready"
  if [[ $ready == 127.0.0.1:* ]]; then
    curl -s --fail-early --noproxy '*' "http://$ready/[1-100000000]" >/dev/null || true
  fi
  wait
  printf '%-8s' "$name"
  "$fleetprof" query --store "$name.store" --select "process=$name" --format folded | tee "$name.folded" |
    awk -v roots="$roots" '{ all += $NF } $0 ~ roots { whole += $NF } END { printf "fleetprof %5.1f%%", 100 * whole / all }'
  perf script -i "$name.data" --comms "$name" -F ip,sym --no-inline 2>/dev/null |
    awk -v RS= -v roots="$roots" '$0 ~ roots { whole++ } END { printf "   perf -g %5.1f%% of %d samples\n", 100 * whole / NR, NR }'
}

compare gohttp ./gohttp
compare cgo ./cgo 1h
compare node node "$programs/server.js"
