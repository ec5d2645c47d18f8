version: "3"

vars:
  # gRPC's tracing brings in html/template, whose use of reflection makes the linker keep every exported method.
  BUILD: go build -trimpath -tags grpcnotrace -ldflags='-s -w'

tasks:
  build:
    desc: Build the programs into bin/
    cmds:
      - "{{.BUILD}} -o bin/ ./cmd/..."

  release:
    desc: Build archives for amd64 (with and without DuckDB), arm64 and ARMv7 into dist/, with checksums
    cmds:
      - deploy/release {{.CLI_ARGS}}

  test:
    desc: Run all tests
    cmds:
      - go test ./...

  test:spark:
    desc: Install Spark 4.1, and have it read every table; meant for a nightly run (needs micromamba and duckdb)
    vars:
      SPARK: {sh: 'echo "${XDG_CACHE_HOME:-$HOME/.cache}/fleetprof-spark"'}
    cmds:
      - test -x "{{.SPARK}}/bin/spark-sql" || micromamba create -y -q -p "{{.SPARK}}" --override-channels -c conda-forge pyspark=4.1 openjdk=21
      - micromamba run -p "{{.SPARK}}" go test ./e2e -count=1 -v -run '^TestSpark'

  test:arm:
    desc: Run the tests of the stages as arm64 and ARMv7 code; meant for a nightly run (needs qemu-user)
    vars:
      PACKAGES: ./schemas/... ./aggregate ./sinks ./internal/table/... ./internal/archive/...
    cmds:
      - CGO_ENABLED=0 GOARCH=arm64 go test -short -vet=off -exec qemu-aarch64 {{.PACKAGES}}
      - CGO_ENABLED=0 GOARCH=arm GOARM=7 go test -short -vet=off -exec qemu-arm {{.PACKAGES}}

  cover:
    desc: Print each stage's test coverage, with what the end-to-end tests run in the built program
    cmds:
      - .ci/cover {{.CLI_ARGS}}

  race:
    desc: Run the tests of the concurrent code under the race detector
    cmds:
      - >-
        go test -race -short -vet=off ./stages ./unwind ./symbolize ./internal/store/cache
        ./aggregate ./ingest ./ingest/agent ./ingest/internal/spool ./cmd/internal/server/receive ./cmd/internal/server ./internal/store
        ./internal/archive ./stages/internal/jobs

  bench:
    desc: Measure fleetprof beside perf, pprof and create_gcov (about 15 minutes; see docs/performance.md)
    cmds:
      - task: bench:pipeline
      - go test ./bench/query -run '^$' -bench PprofMerge -benchtime 1x
      - go run ./bench/afdo -only speed

  bench:pipeline:
    desc: Record real workloads, and compare stacks, run and a worker with perf script
    cmds:
      - go run ./bench/pipeline {{.CLI_ARGS}}

  bench:load:
    desc: Have 10,000 simulated hosts send to one worker for 10 minutes
    cmds:
      - go run ./bench/load {{.CLI_ARGS}}

  bench:serve:
    desc: Have 50 hosts upload to serve and to its first release, and compare CPU, bytes, queries and freshness (about 15 minutes; needs duckdb and perf)
    cmds:
      - go run ./bench/serve {{.CLI_ARGS}}

  bench:rollup:
    desc: Count a fleet's day of 100 million rows, and roll it up on two workers through kills (needs duckdb, perf and about 15 GB of disk)
    cmds:
      - go run ./bench/rollup {{.CLI_ARGS}}

  bench:stacks:
    desc: Record a program with a known call graph on ARMv7, arm64 and x86-64, and judge our stacks and perf's (needs root)
    cmds:
      - bench/stacks/score.sh "${TMPDIR:-/tmp}/fleetprof-stacks" {{.CLI_ARGS}}

  bench:stacks-servers:
    desc: Compare the share of whole stacks with perf record -g, on a Go server, a cgo program and a Node server
    cmds:
      - bench/stacks/servers.sh "${TMPDIR:-/tmp}/fleetprof-servers" {{.CLI_ARGS}}

  bench:debian:
    desc: Record five of Debian's programs, two on ARMv7, and judge their stacks against the disassembly (needs root)
    cmds:
      - bench/stacks/debian.sh "${TMPDIR:-/tmp}/fleetprof-debian" {{.CLI_ARGS}}

  bench:python:
    desc: Test the reader of Python's frames on 3.9 to 3.14, and judge them on a known call graph, on restless stacks and on pip (needs micromamba)
    cmds:
      - bench/runtimes/python.sh "${TMPDIR:-/tmp}/fleetprof-python" {{.CLI_ARGS}}
      - FLEETPROF_TEST_PYTHONS=$(echo /usr/bin/python3 "${TMPDIR:-/tmp}"/fleetprof-python/python-3.*/bin/python) go test ./ingest/internal/runtimes/cpython

  bench:python-arm:
    desc: Judge the frames of Debian's Python on ARMv7 and arm64 under QEMU (needs root)
    cmds:
      - bench/runtimes/python-arm.sh "${TMPDIR:-/tmp}/fleetprof-python-arm" {{.CLI_ARGS}}

  bench:symbolize:
    desc: Compare symbolize with llvm-symbolizer, and its index with GSYM
    cmds:
      - go test ./bench/symbolize -bench . -benchtime 5x {{.CLI_ARGS}}

  bench:parquet:
    desc: Compare our Parquet pages with parquet-go's generic and column writers
    cmds:
      - go test ./bench/tables -run '^$' -bench Parquet -benchtime 9x {{.CLI_ARGS}}

  bench:tiers:
    desc: Measure the CPU time and bytes of commits, the pprof job and roll-ups, on the stacks in ../shared/load
    cmds:
      - go test ./bench/tables -run '^$' -bench Fleet -benchtime 1x {{.CLI_ARGS}}

  bench:dense:
    desc: Compare the tally's hash table with a Go map
    cmds:
      - go test ./bench/tables -run '^$' -bench Dense -benchtime 9x {{.CLI_ARGS}}

  bench:agent:
    desc: Measure the agent's CPU, memory and bytes on a busy host (needs root)
    cmds:
      - bench/agent/overhead.sh {{.CLI_ARGS}}

  bench:agent-runtimes:
    desc: Measure the agent while Python, Java and Node keep the host busy (needs root and duckdb)
    cmds:
      - bench/agent/overhead.sh {{.CLI_ARGS | default 60}} runtimes

  bench:java:
    desc: Judge Java's frames on JDK 17, 21 and 25, with each compiler and three collectors (needs micromamba)
    cmds:
      - bench/runtimes/java-all "${TMPDIR:-/tmp}/fleetprof-jdks"

  bench:node:
    desc: Test and judge JavaScript's frames on each Node given after --, and compare them with --cpu-prof on npm
    cmds:
      - bench/runtimes/node-all {{.CLI_ARGS | default "node"}}

  bench:node-arm64:
    desc: Judge JavaScript's frames on Debian's Node under QEMU (needs root)
    cmds:
      - bench/runtimes/node-arm64 "${TMPDIR:-/tmp}/fleetprof-node" {{.CLI_ARGS}}

  bench:agent-arm:
    desc: Run the agent on ARMv7 and arm64 kernels under QEMU, and judge its stacks (needs root)
    cmds:
      - bench/agent/arm.sh "${TMPDIR:-/tmp}/fleetprof-agent-arm" {{.CLI_ARGS}}

  bench:agent-wrap:
    desc: Run the ARMv7 agent under QEMU past two wraps of the kernel's 32-bit ring counter (needs root)
    cmds:
      - bench/agent/wrap.sh "${TMPDIR:-/tmp}/fleetprof-agent-wrap" {{.CLI_ARGS}}

  lint:
    desc: Run the linters
    # The cache holds findings with their files' paths. Shared with another checkout, it would report those that nolint silences.
    env: {GOLANGCI_LINT_CACHE: "{{.ROOT_DIR}}/.cache/golangci-lint"}
    cmds:
      - golangci-lint run ./...
      - git grep -lIE '^#!.*(bash|/sh)$|^# shellcheck shell=' -- ':!*.md' | xargs shellcheck
      - task: lint:web

  test:first-release:
    desc: Have the first release count a batch with runtime frames, and read the rows of one (needs duckdb and the git history)
    cmds:
      - |
        tree=$(mktemp -d) && trap 'rm -rf "$tree"' EXIT
        git archive f7d574b | tar -x -C "$tree"
        go build -C "$tree" -o first ./cmd/fleetprof
        go test ./e2e -count=1 -run TheFirstRelease -first-release "$tree/first"

  lint:web:
    desc: Check the page's JavaScript with tsc and ESLint (needs Node.js and npm)
    dir: cmd/internal/server/web
    cmds:
      # Go ignores a folder whose name starts with _, and so the Go files that npm packages bring.
      - npm ci --prefix _lint --ignore-scripts --no-audit --no-fund --prefer-offline
      - _lint/node_modules/.bin/tsc --project _lint
      - _lint/node_modules/.bin/eslint --config _lint/eslint.config.js --max-warnings 0 static/js

  screenshot:
    desc: Take the README's picture of the page (needs Chromium)
    cmds:
      - go test ./e2e -count=1 -run '^TestScreenshot$' -screenshot {{.ROOT_DIR}}/docs/screenshot.png

  bench:web:
    desc: Measure the page's frame times with 100,000 distinct stacks (needs Chromium)
    cmds:
      - go test ./e2e -v -run '^$' -bench '^BenchmarkPage$' -benchtime 1x

  cross:
    desc: Build without cgo for amd64, arm64 and armv7
    cmds:
      - for: [amd64, arm64, arm]
        cmd: CGO_ENABLED=0 GOOS=linux GOARCH={{.ITEM}} GOARM=7 {{.BUILD}} -o bin/{{.ITEM}}/ ./cmd/...

  cross:check:
    desc: Compile, without cgo or optimizing, all for armv7 and the agent for arm64
    # Each further build of the libraries takes minutes, and has no file of ours that these two and the native one lack.
    env: {GOOS: linux, GOARM: "7"}
    vars: {COMPILE: "go build '-gcflags=all=-N -l -dwarf=false' -ldflags=-w -o /dev/null"}
    cmds:
      - CGO_ENABLED=0 GOARCH=arm {{.COMPILE}} ./cmd/...
      - CGO_ENABLED=0 GOARCH=arm64 {{.COMPILE}} ./cmd/fleetprof-agent

  generate:
    desc: Regenerate the code that is made from other files (needs protoc)
    cmds:
      - protoc --plugin=protoc-gen-go="$(go tool -n protoc-gen-go)" --go_out=. --go_opt=paths=source_relative schemas/batch/batch.proto
      - go generate ./...

  bench:afdo:
    desc: Rebuild real programs with profiles from samples and from exact counts, and time afdo create beside create_gcov
    cmds:
      - go run ./bench/afdo {{.CLI_ARGS}}

  bench:afdo-arm:
    desc: Rebuild three programs for ARMv7 and arm64 with our profiles, by GCC 12 and clang (needs root, qemu-system-arm and qemu-user)
    cmds:
      - bench/afdo/arm/run "${TMPDIR:-/tmp}/fleetprof-afdo-arm" {{.CLI_ARGS}}

  bench:afdo-nights:
    desc: Take five releases of lz4 through serve's nightly AutoFDO job, each built with the profile of the last
    cmds:
      - go build -o bin/fleetprof ./cmd/fleetprof
      - bench/afdo/nights/run bin/fleetprof

  bench:bolt:
    desc: Lay SQLite out with BOLT, from our profile and from perf2bolt's, and count instruction cache misses (needs tclsh)
    deps: [build]
    cmds:
      - bench/bolt/sqlite.sh bin/fleetprof "${TMPDIR:-/tmp}/fleetprof-bolt"

  bench:history:
    desc: Measure an hour's query as files pile up, and a day's and a month's on S3, beside the first release (needs duckdb and weed)
    cmds:
      - go test ./bench/history -run '^$' -bench . -benchtime 1x -timeout 1h {{.CLI_ARGS}}

  bench:query:
    desc: Compare a flame graph of 10 million rows with DuckDB (needs perf, python3.11-dbg, duckdb and GNU time)
    cmds:
      - go test ./bench/query -run '^$' -bench FlameGraph -benchtime 1x -timeout 1h {{.CLI_ARGS}}

  bench:pprof:
    desc: Compare merging 200 profiles with go tool pprof (needs GNU time)
    cmds:
      - go test ./bench/query -run '^$' -bench PprofMerge -benchtime 1x {{.CLI_ARGS}}
