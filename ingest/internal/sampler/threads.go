package sampler

import (
	"cmp"
	"regexp"
	"strconv"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// maxThreadNames is the size of one generation of names.
const maxThreadNames = 1 << 14

var digitRun = regexp.MustCompile(`[0-9]+`)

// threadNames knows the value of the label "thread" for each thread. A name outlasts
// its thread, whose teardown is sampled too. Names that a whole generation has not used are dropped.
type threadNames struct{ recent, older map[uint32]string }

// poolName makes the threads of a pool one value.
func poolName(name string) string { return digitRun.ReplaceAllString(safetext.Text(name), "N") }

func (t *threadNames) follow(r perfevent.Record) {
	switch r.Type() {
	case perfevent.RecordComm:
		if comm, ok := r.Comm(); ok {
			t.set(comm.TID, poolName(comm.Name))
		}
	case perfevent.RecordFork:
		if task, ok := r.Task(); ok {
			t.set(task.TID, t.lookUp(task.ParentPID, task.ParentTID))
		}
	case perfevent.RecordLost: // A new name may be among what was lost.
		*t = threadNames{}
	}
}

func (t *threadNames) set(tid uint32, name string) {
	if t.recent == nil || len(t.recent) >= maxThreadNames {
		t.recent, t.older = map[uint32]string{}, t.recent
	}
	t.recent[tid] = name
}

func (t *threadNames) lookUp(pid, tid uint32) string {
	name := t.recent[tid]
	if name == "" {
		if _, reborn := t.recent[tid]; !reborn {
			name = t.older[tid]
		}
		if name == "" {
			name = poolName(procfs.Line(procfs.Folder(pid) + "task/" + strconv.Itoa(int(tid)) + "/comm"))
		}
		t.set(tid, name)
	}
	return name
}

func (t *threadNames) label(pid, tid uint32) string { return cmp.Or(t.lookUp(pid, tid), "unknown") }
