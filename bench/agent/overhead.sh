#!/usr/bin/env bash
# Measures fleetprof-agent at its defaults while bench/workloads/orders keeps every CPU busy.
#
#   overhead.sh [SECONDS [new | off-cpu | runtimes]]
#
# The workload's binaries are stored during the warm-up. With "new", another large binary runs every 2 seconds.
# With "off-cpu" the agent has --off-cpu, and the workload is switches.c, which takes WORK_NANOS.
# With "runtimes" the workload is COPIES (1) each of Python, Java and Node, as PYTHON, JAVA and NODE name them, running
# the programs in testdata/runtimes, or with SHALLOW=1 those of ../shared/runtimes. AGENT_FLAGS adds to the agent's.
# It samples a cgroup that holds only the workload, or with SCOPE=host the whole host, into a server on loopback,
# and deletes the store. Needs root, cgroup version 2 and g++.
# BIN may name a folder that already holds fleetprof and fleetprof-agent.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
workload=$repository/bench/workloads/orders
seconds=${1:-60} mode=${2:-} warm_up=${WARM_UP:-30}
work=$(mktemp -d)
cgroup=$(findmnt -nt cgroup2 -o TARGET | head -1)/fleetprof-bench-$$
mkdir "$cgroup"
clean_up() {
  jobs -p | xargs -r kill 2>/dev/null || true
  xargs -r kill <"$cgroup/cgroup.procs" 2>/dev/null || true
  wait
  rm -rf "$work"
  rmdir "$cgroup"
}
trap clean_up EXIT
in_cgroup() { echo $BASHPID >"$cgroup/cgroup.procs" && "$@"; }
read -ra flags <<<"${AGENT_FLAGS:-}"
[ "${SCOPE:-}" = host ] || flags+=(--cgroup "$cgroup")
cd "$work"

bin=${BIN:-$work}
[ -n "${BIN:-}" ] || CGO_ENABLED=0 go -C "$repository" build -tags grpcnotrace -ldflags='-s -w' -o "$bin/" ./cmd/...
id=$(printf ID-0000000000000 | od -An -tx1 | tr -d ' ')
[ "$mode" = runtimes ] || g++ -O2 -g -fomit-frame-pointer -pthread -Wl,--build-id="0x$id" "$workload"/*.cc -o orders
"$bin/fleetprof" serve --store store --cache cache --listen 127.0.0.1:0 2>serve.log &
server=$!
until url=$(grep -so 'http://[0-9.:]*' serve.log); do
  kill -0 $server && sleep 0.2
done
millis=$(((seconds + warm_up + 10) * 1000))
if [ "$mode" = off-cpu ]; then
  gcc -O2 -g -pthread "$repository/bench/agent/switches.c" -o switches
  flags+=(--off-cpu)
  in_cgroup exec ./switches $millis ${WORK_NANOS:+"$WORK_NANOS"} &
  switcher=$!
elif [ "$mode" = runtimes ]; then
  programs=("$repository"/bench/agent/testdata/runtimes/{busy.py,Busy.java,busy.js})
  [ -z "${SHALLOW:-}" ] || programs=("${SHARED:-$repository/../shared}"/runtimes/workloads/{work.py,Work.java,work.js})
  for _ in $(seq "${COPIES:-1}"); do
    in_cgroup exec "${PYTHON:-python3}" "${programs[0]}" $((millis / 1000)) &
    in_cgroup exec "${JAVA:-java}" -Xmx256m "${programs[1]}" $((millis / 1000)) &
    in_cgroup exec "${NODE:-node}" "${programs[2]}" $((millis / 1000)) &
  done
else
  for _ in $(seq $((($(nproc) + 1) / 2))); do
    in_cgroup exec ./orders $millis >/dev/null &
  done
fi
# Each is the workload under another build ID, with fleetprof appended for its bulk.
make_binaries() {
  for ((i = 1; ; i++)); do
    { LC_ALL=C sed "s/ID-0000000000000/$(printf ID-%013d $i)/" orders && cat "$bin/fleetprof"; } >"new-$i"
    chmod +x "new-$i"
    "./new-$i" 2000 >/dev/null
    rm "new-$i"
  done
}
if [ "$mode" = new ]; then
  in_cgroup make_binaries &
fi
"$bin/fleetprof-agent" --log-level debug --server "$url" --spool spool "${flags[@]}" 2>agent.log &
agent=$!

# The scheduler's own count is in nanoseconds, where /proc/PID/stat has only ticks.
cpu_nanos() { cat /proc/$agent/task/*/schedstat | awk '{ sum += $1 } END { printf "%.0f", sum }'; }
upload_millis() { sed -n 's/.*msg=uploaded.*cpu_ms=//p' agent.log | awk '{ sum += $1 } END { print sum + 0 }'; }
workload_micros() { awk '$1 == "usage_usec" { print $2 }' "$cgroup/cpu.stat"; }
switches() { [ -z "${switcher:-}" ] || cat /proc/"$switcher"/task/*/status | awk '/ctxt_switches/ { sum += $2 } END { print sum }'; }
sleep "$warm_up"
worked=$(workload_micros) switched=$(switches)
first=$(cpu_nanos) first_uploads=$(upload_millis)
sleep "$seconds"
last=$(cpu_nanos) worked=$(($(workload_micros) - worked))
[ -z "$switched" ] || switched=$(($(switches) - switched))
awk -v first="$first" -v last="$last" -v seconds="$seconds" -v cpus="$(nproc)" -v warm_up="$warm_up" 'BEGIN {
  printf "CPU: %.3f%% of %d CPUs; %.2f s in the first %d s, with the uploads\n", (last - first) / 1e7 / seconds / cpus, cpus, first / 1e9, warm_up }'
# Where other work shares the host, this is the figure to go by.
awk -v agent=$((last - first)) -v worked=$worked -v seconds="$seconds" -v switched="$switched" 'BEGIN {
  printf "CPU: %.3f%% of the %.2f CPUs that the workload got\n", agent / 10 / worked, worked / 1e6 / seconds
  if (switched) printf "Switches: %.0f a second, with %.1f microseconds of work each\n", switched / seconds, worked / switched }'
echo "Of $(((last - first) / 1000000)) ms after that, uploads took $(($(upload_millis) - first_uploads)); before it they took $first_uploads"
awk '/VmHWM|VmRSS|RssAnon/ { printf "%s %.1f MiB\n", $1, $2 / 1024 }' /proc/$agent/status
kill $agent
wait $agent
mkdir -p store/symbols
echo "Uploaded: $(grep -c msg=uploaded agent.log) binaries, $(du -sm store/symbols | cut -f1) MiB"
grep WARN agent.log || true
sed -n 's/.*stopped samples=\([0-9]*\) bytes=\([0-9]*\) lost_by_kernel=\([0-9]*\).*/\1 \2 \3/p' agent.log |
  awk '{ printf "Sent: %d samples, %.0f bytes each; %d lost\n", $1, $2 / $1, $3 }'
echo "On disk: $(($(stat -c %s "$bin/fleetprof-agent") / 1000)) kB"
if [ "$mode" = runtimes ]; then
  # A low cost means nothing unless the frames were read.
  kill "$server"
  wait "$server"
  duckdb -c "
    SELECT coalesce(list_filter(binaries, lambda b: b IN ('[python]', '[java]', '[javascript]'))[1], 'only native') AS frames, sum(samples) AS samples
    FROM 'store/samples/**/*.parquet' GROUP BY ALL ORDER BY frames"
fi
