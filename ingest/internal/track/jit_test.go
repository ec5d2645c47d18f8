package track

import (
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func TestAFileBecomesJITCodeOnceItHasNames(t *testing.T) {
	tracker, named := New(), false
	tracker.HoldsJIT = func(*perfevent.Mmap, []Writer) bool { return named }
	tracker.Mmap(perfevent.Mmap{PID: 7, Start: 0x1000, Length: 0x1000, Path: "/bin/app", Executable: true})
	tracker.Mmap(perfevent.Mmap{PID: 7, Start: 0x7000, Length: 0x1000, Path: "/var/code", Executable: true})
	for _, named = range []bool{false, true} {
		for address, want := range map[uint64]bool{0x1000: false, 0x7000: named} {
			tracker.Reconsider(7, tracker.Process(7).Space.Code.Find(address).Binary)
			if got := tracker.Process(7).Space.Code.Find(address).Binary.Origin == batch.Origin_ORIGIN_ANONYMOUS; got != want {
				t.Errorf("with names %v, %#x is JIT code: %v", named, address, got)
			}
		}
	}
}
