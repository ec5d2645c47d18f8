# What the benchmarks under QEMU share. Source it in the work folder, with $repository set.
# BIN may name a folder that already holds fleetprof, and fleetprof-agent in a folder for each GOARCH.
# shellcheck shell=bash disable=SC2034,SC2154
qemu=$repository/bench/qemu
shipped=(-tags grpcnotrace "-ldflags=-s -w")
bin=${BIN:-$PWD/bin}

# build GOARCH... makes the programs, unless BIN is set.
build() {
  [ -z "${BIN:-}" ] || return 0
  go -C "$repository" build "${shipped[@]}" -o "$bin/" ./cmd/fleetprof
  for arch; do
    CGO_ENABLED=0 GOARCH=$arch GOARM=7 go -C "$repository" build "${shipped[@]}" -o "$bin/$arch/" ./cmd/fleetprof-agent
  done
}

# deliver CASE sends CASE/spool through a server into CASE/store, since a guest has no network.
deliver() {
  "$bin/fleetprof" serve --store "$1/store" --cache cache --listen 127.0.0.1:0 --flush 1s 2>"$1/serve.log" &
  local serve=$! url
  until url=$(grep -o 'http://[0-9.:]*' "$1/serve.log"); do
    kill -0 $serve && sleep 0.2
  done
  sleep 600 &
  local idle=$!
  while compgen -G "$1/spool/*.batch" >/dev/null; do
    "$bin/fleetprof" agent --server "$url" --spool "$1/spool" --pid $idle --duration 3s 2>>"$1/log"
  done
  "$bin/fleetprof" status --server "$url" --wait >/dev/null
  kill $serve $idle
  wait $serve
}
