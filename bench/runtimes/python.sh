#!/usr/bin/env bash
# Judges the Python frames that record gives, for each of some interpreters.
#
#   python.sh WORK-FOLDER [PYTHON...]      by default Debian's, and 3.9 to 3.14 from conda-forge
#
# PARTS may choose among: check (a known call graph), restless (stacks that change every microsecond), and pip (beside py-spy).
# Needs ../shared, duckdb, and micromamba for what is not given. BIN may name a folder that holds fleetprof, and PY_SPY that program.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
here=$repository/bench/runtimes/python shared=${SHARED:-$repository/../shared}/runtimes
mkdir -p "${1:?give a work folder}" && cd "$1" && shift
# shellcheck source=bench/agent/guest.sh
. "$repository/bench/agent/guest.sh"
# shellcheck disable=SC2119
build

# conda FOLDER PACKAGE... installs them, unless the folder is there.
conda() { [ -d "$1" ] || micromamba create -y -q -p "$PWD/$1" --override-channels -c conda-forge "${@:2}" >&2; }

if [ $# -eq 0 ]; then
  set -- /usr/bin/python3
  for version in 3.{9..14}; do
    conda "python-$version" "python=$version" pip
    set -- "$@" "$PWD/python-$version/bin/python"
  done
fi

record() {
  rm -rf store
  "$bin/fleetprof" record --store store -F "$1" -- "${@:2}" >record.log 2>&1
}
folded() { "$bin/fleetprof" query --store store --format folded; }

judge_check() {
  record 499 "$1" "$shared/workloads/work.py" 10
  folded | "$shared/check" python
}

judge_restless() {
  local mode failed=0
  for mode in calls callbacks generators threads coroutines; do
    record 1999 "$1" "$here/restless.py" $mode 4
    printf '%s: ' $mode
    folded | "$here/judge-restless" || failed=1
  done
  return $failed
}

# pip installs the wheel of itself that Python carries, and lists what is installed, over and over in one process.
judge_pip() {
  [ -n "${PY_SPY:-}" ] || conda py-spy py-spy
  record 499 "$1" "$here/pip_offline.py"
  duckdb -noheader -list -separator $'\t' -c "SELECT samples, folded LIKE '%_PyEval_EvalFrame%',
      coalesce(array_to_string(list_reverse([stack[i] || '@' || files[i] FOR i IN range(1, len(stack) + 1) IF binaries[i] = '[python]']), ';'), '')
    FROM 'store/samples/**/*.parquet'" >ours.txt
  for run in 1 2; do
    # It fails if the program ends while it is being read.
    "${PY_SPY:-py-spy/bin/py-spy}" record --rate 499 --format raw --nolineno --output py-spy-$run.txt -- "$1" "$here/pip_offline.py" >py-spy.log 2>&1 || true
  done
  "$here/compare" ours.txt py-spy-1.txt py-spy-2.txt
}

status=0
for python; do
  echo "$python: $("$python" -V)"
  for part in ${PARTS:-check restless pip}; do
    case $part in
      check) judge_check "$python" ;;
      restless) judge_restless "$python" ;;
      pip) judge_pip "$python" ;;
      *) echo "python.sh: PARTS takes check, restless and pip, not $part" >&2 && exit 2 ;;
    esac || status=1
  done
done
exit $status
