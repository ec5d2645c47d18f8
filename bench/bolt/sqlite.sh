#!/usr/bin/env bash
# Lays SQLite's speedtest1 out with BOLT, from fleetprof's profile and from 'perf2bolt -nl' of the same timer samples,
# and counts the misses of a simulated instruction cache on a size that was not sampled.
# It fails unless fleetprof's layout has the fewest, and all give the same results.
#
# usage: sqlite.sh FLEETPROF FOLDER     A speedtest1 in FOLDER is used again.
set -euo pipefail
fleetprof=$(realpath "$1")
mkdir -p "$2"
cd "$2"
PATH=/usr/lib/llvm-19/bin:$PATH # Debian's perf2bolt-19 takes itself for llvm-bolt.

# It leaves apt's own state alone. SQLite's makefile needs tclsh.
fetch_sqlite() {
  local options=(-qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$PWD/apt" -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt")
  mkdir -p apt/lists/partial source
  sed 's/^Types:.*/Types: deb-src/' /etc/apt/sources.list.d/debian.sources >apt/debian.sources
  apt-get "${options[@]}" update
  apt-get "${options[@]}" source --download-only sqlite3
  tar -xf sqlite3_*.orig.tar.*z -C source --strip-components=1
  (cd source && ./configure -q && make sqlite3.c) >/dev/null
  cp source/sqlite3.[ch] source/test/speedtest1.c .
}

if [ ! -x speedtest1 ]; then
  [ -f sqlite3.c ] || fetch_sqlite
  gcc -O2 -fno-reorder-blocks-and-partition -DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION \
    -Wl,--build-id,--emit-relocs -o speedtest1 sqlite3.c speedtest1.c -lm
fi

perf record -q -N -e cpu-clock:u -F "${FREQUENCY:-10000}" -o perf.data -- \
  xargs -n1 ./speedtest1 --memdb --size <<<'10 20 30 40' >/dev/null
"$fleetprof" afdo create perf.data --binary ./speedtest1 --format bolt -o fleetprof.bolt
perf2bolt -nl -p perf.data -o perf2bolt.fdata speedtest1 >perf2bolt.log 2>&1

layout=(-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-all-cold -split-eh)
llvm-bolt speedtest1 -o with-perf2bolt -data perf2bolt.fdata "${layout[@]}" >with-perf2bolt.log 2>&1
llvm-bolt speedtest1 -o with-fleetprof -pa -p fleetprof.bolt "${layout[@]}" >with-fleetprof.log 2>&1

declare -A misses hashes
printf '%-16s %14s %10s  %s\n' binary instructions 'I1 misses' results
for binary in speedtest1 with-perf2bolt with-fleetprof; do
  hashes[$binary]=$(valgrind -q --tool=cachegrind --cache-sim=yes --I1=32768,8,64 --cachegrind-out-file="$binary.counts" \
    "./$binary" --memdb --size 3 --verify 2>"$binary.errors" | grep 'Verification Hash')
  read -r _ instructions "misses[$binary]" _ < <(grep '^summary:' "$binary.counts")
  printf '%-16s %14d %10d  %s\n' "$binary" "$instructions" "${misses[$binary]}" "${hashes[$binary]}"
done

if [ "${hashes[with-fleetprof]}" != "${hashes[speedtest1]}" ] || [ "${hashes[with-perf2bolt]}" != "${hashes[speedtest1]}" ]; then
  echo "the results differ" >&2
  exit 1
fi
if ((misses[with-fleetprof] >= misses[with-perf2bolt] || misses[with-fleetprof] >= misses[speedtest1])); then
  echo "fleetprof's layout does not have the fewest misses" >&2
  exit 1
fi
