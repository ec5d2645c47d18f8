package track

import (
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
)

func TestBytesCountCopiedMappingsWhileTheirProcessesLive(t *testing.T) {
	const mappings, children = 1000, 500
	for _, exits := range []bool{false, true} {
		tracker := New()
		mapCode := func(pid uint32, page uint64) {
			tracker.Mmap(perfevent.Mmap{PID: pid, Start: page << 12, Length: 1 << 12, Path: "/bin/app", Executable: true})
		}
		for page := range uint64(mappings) {
			mapCode(1, page+1)
		}
		var most int64
		for pid := uint32(2); pid < 2+children; pid++ {
			task := perfevent.Task{PID: pid, TID: pid, ParentPID: 1}
			tracker.Fork(task)
			if mapCode(pid, 1); exits {
				tracker.Exit(task, uint64(pid)*lingerNanos)
			}
			most = max(most, tracker.Bytes())
		}
		if all := int64(mappings * children * mappingBytes); exits && most > all/10 || !exits && (most < all || most > 2*all) {
			t.Errorf("with exits %v: %d bytes, where all copies take %d", exits, most, all)
		}
	}
}
