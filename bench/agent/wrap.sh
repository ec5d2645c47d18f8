#!/usr/bin/env bash
# Runs fleetprof-agent on an ARMv7 kernel under QEMU until over 8 GiB have passed through one
# ring buffer, whose 32-bit counter has then wrapped twice. It fails if a sample is missing.
#
#   wrap.sh WORK-FOLDER
#
# The guest's clock counts instructions, so a busy host makes the run longer but cannot starve the agent.
# Needs root, qemu-system-arm, arm-linux-gnueabihf-gcc, cpio and duckdb.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "${1:?give a work folder}" && cd "$1"
# shellcheck source=bench/agent/guest.sh
. "$repository/bench/agent/guest.sh"
build arm

frequency=250 seconds=600
"$qemu/fetch" armhf
rm -rf wrap root-armhf/{payload,out} && mkdir wrap root-armhf/payload
cp "$bin/arm/fleetprof-agent" root-armhf/payload/
arm-linux-gnueabihf-gcc -O1 -funwind-tables -static -o root-armhf/payload/spin "$repository/bench/agent/testdata/spin.c"
cat >wrap/job.sh <<JOB
cp /payload/* /opt/
/opt/fleetprof-agent --server http://127.0.0.1:1 --spool /tmp/spool -F $frequency --stack-bytes 60KiB 2>/tmp/log &
until grep -qs -e sampling -e agent: /tmp/log; do sleep 1; done; sleep 3
/opt/spin $seconds
grep VmHWM /proc/\$!/status >/out/memory
kill \$!; wait
cp -r /tmp/spool /tmp/log /out/
JOB
"$qemu/boot" armhf wrap/job.sh >wrap/console
mv root-armhf/out/* wrap/
cp wrap/log wrap/guest.log
deliver wrap

logged() { sed -n "s/.*msg=stopped.* $1=\([0-9]*\).*/\1/p" wrap/guest.log; }
# The one CPU is never idle between the first minute and the last, so each of those has an exact number of samples.
IFS='|' read -r stored minutes least most < <(duckdb -noheader -list -c "
  WITH by_minute AS (SELECT time, sum(samples) AS n FROM 'wrap/store/samples/**/*.parquet' WHERE host = 'armhf' GROUP BY time),
    busy AS (FROM by_minute WHERE time > (SELECT min(time) + INTERVAL 1 MINUTE FROM by_minute) AND time < (SELECT max(time) FROM by_minute))
  SELECT (SELECT sum(n) FROM by_minute), count(*), min(n), max(n) FROM busy")
due=$((60 * frequency))
echo "through the ring: $(logged ring_bytes) bytes in $(logged samples) samples, of which $stored are in the store"
echo "lost by the kernel: $(logged lost_by_kernel); batches dropped: $(logged dropped_batches); $(tr -s '\t ' ' ' <wrap/memory)"
echo "$minutes whole minutes have from $least to $most samples, of $due"

fail() { echo "FAILED: $1; see $PWD/wrap/guest.log" >&2 && exit 1; }
(($(logged ring_bytes) > 8 << 30)) || fail "the ring did not pass 8 GiB"
(($(logged lost_by_kernel) + $(logged dropped_batches) == 0)) || fail "the agent counted losses"
! grep -q -e silent -e malformed wrap/guest.log || fail "the agent had to recover"
((stored == $(logged samples))) || fail "the store differs from what was sampled"
# A sample at the very edge of a minute may fall on either side.
((minutes >= seconds / 60 - 2 && least >= due - 1 && most <= due + 1)) || fail "a minute lacks samples, or has too many"
echo passed
