#!/usr/bin/env bash
# Measures fleetprof-agent at its defaults while bench/workloads/orders keeps every CPU busy.
#
#   overhead.sh [SECONDS [new]]
#
# The workload's binaries are stored during the warm-up. With "new", another large binary runs every 2 seconds.
# It samples the whole host into a server on loopback, and deletes the store. Needs root and g++.
# BIN may name a folder that already holds fleetprof and fleetprof-agent.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
workload=$repository/bench/workloads/orders
seconds=${1:-60} warm_up=30
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait; rm -rf "$work"' EXIT
cd "$work"

bin=${BIN:-$work}
[ -n "${BIN:-}" ] || CGO_ENABLED=0 go -C "$repository" build -tags grpcnotrace -ldflags='-s -w' -o "$bin/" ./cmd/...
id=$(printf ID-0000000000000 | od -An -tx1 | tr -d ' ')
g++ -O2 -g -fomit-frame-pointer -pthread -Wl,--build-id="0x$id" "$workload"/*.cc -o orders
"$bin/fleetprof" serve --store store --cache cache --listen 127.0.0.1:0 2>serve.log &
until url=$(grep -o 'http://[0-9.:]*' serve.log); do
  kill -0 $! && sleep 0.2
done
for _ in $(seq $((($(nproc) + 1) / 2))); do
  ./orders $(((seconds + warm_up + 10) * 1000)) >/dev/null &
done
# Each is the workload under another build ID, with fleetprof appended for its bulk.
make_binaries() {
  for ((i = 1; ; i++)); do
    { LC_ALL=C sed "s/ID-0000000000000/$(printf ID-%013d $i)/" orders && cat "$bin/fleetprof"; } >"new-$i"
    chmod +x "new-$i"
    "./new-$i" 2000 >/dev/null
    rm "new-$i"
  done
}
if [ "${2:-}" = new ]; then
  make_binaries &
fi
"$bin/fleetprof-agent" --log-level debug --server "$url" --spool spool 2>agent.log &
agent=$!

# The scheduler's own count is in nanoseconds, where /proc/PID/stat has only ticks.
cpu_nanos() { cat /proc/$agent/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f", sum }'; }
upload_millis() { sed -n 's/.*msg=uploaded.*cpu_ms=//p' agent.log | awk '{ sum += $1 } END { print sum + 0 }'; }
sleep $warm_up
first=$(cpu_nanos) first_uploads=$(upload_millis)
sleep "$seconds"
last=$(cpu_nanos)
awk -v first="$first" -v last="$last" -v seconds="$seconds" -v cpus="$(nproc)" -v warm_up=$warm_up 'BEGIN {
  printf "CPU: %.3f%% of %d CPUs; %.2f s in the first %d s, with the uploads\n", (last - first) / 1e7 / seconds / cpus, cpus, first / 1e9, warm_up }'
echo "Of $(((last - first) / 1000000)) ms after that, uploads took $(($(upload_millis) - first_uploads)); before it they took $first_uploads"
awk '/VmHWM|VmRSS|RssAnon/ { printf "%s %.1f MiB\n", $1, $2 / 1024 }' /proc/$agent/status
kill $agent
wait $agent
echo "Uploaded: $(grep -c msg=uploaded agent.log) binaries, $(du -sm store/symbols | cut -f1) MiB"
grep WARN agent.log || true
sed -n 's/.*stopped samples=\([0-9]*\) bytes=\([0-9]*\) lost_by_kernel=\([0-9]*\).*/\1 \2 \3/p' agent.log |
  awk '{ printf "Sent: %d samples, %.0f bytes each; %d lost\n", $1, $2 / $1, $3 }'
