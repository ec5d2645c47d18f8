package sampler

import (
	"time"

	"golang.org/x/sys/unix"
)

// clockOrigin is when the kernel's monotonic clock, which is also Go's, read zero.
var clockOrigin = findClockOrigin()

// findClockOrigin takes the best of a few tries, since the thread may be preempted between its two clocks.
func findClockOrigin() (origin time.Time) {
	for range 8 {
		var kernel unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &kernel) // Every kernel has this clock.
		if try := time.Now().Add(-time.Duration(kernel.Nano())); origin.IsZero() || try.Before(origin) {
			origin = try
		}
	}
	return origin
}

// monotonicNanos returns the time of the kernel's records. It makes no system call, which would wake Go's monitor thread.
func monotonicNanos() uint64 { return uint64(time.Since(clockOrigin)) }
