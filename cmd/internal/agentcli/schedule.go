package agentcli

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/agent"
)

// WakePromptly asks for the shortest time slice for this program's threads, and those that they start. Since Linux 6.12
// such a thread runs as soon as it wakes, even on a busy CPU, so a runtime's frames are read before they change.
// It gets no larger share, and takes no right. Call it after starting a command, which would inherit the slice.
func WakePromptly(sampling agent.Sampling) {
	const shortestSlice = 100 * time.Microsecond
	if sampling.NoRuntimes {
		return
	}
	threads, _ := os.ReadDir("/proc/self/task") // Where any of this fails, frames are only read later.
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		if attr, err := unix.SchedGetAttr(tid, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
			attr.Runtime = uint64(shortestSlice)
			_ = unix.SchedSetAttr(tid, attr, 0)
		}
	}
}
