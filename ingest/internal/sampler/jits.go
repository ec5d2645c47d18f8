package sampler

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/livenames"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
)

// fileTimeGrain is how far a file system may round a time down.
const fileTimeGrain = 2 * time.Second

// jits finds the perf-PID.map and the jitdump of each process whose anonymous code is sampled.
type jits struct {
	known map[uint32]*jit
	// held are those whose files are open for the batch in hand.
	held []*jit
	// inBatch has each anonymous binary of that batch, in order.
	inBatch []anonymousCode
}

type anonymousCode struct {
	lineage livenames.Lineage
	writers []*jit
}

// history returns nil if no file names the code, as for a runtime whose frames we read ourselves.
func (c anonymousCode) history() livenames.History {
	if slices.ContainsFunc(c.writers, func(j *jit) bool { return j.named }) {
		return c.lineage
	}
	return nil
}

type jit struct {
	index livenames.JIT
	dump  livenames.Dump
	// name has the ID that the process knows itself by, which in a container is another than ours.
	name string
	// born is when the process began, if we saw that. An older map was left by another with its ID.
	born time.Time
	// user is the process's, if it lived long enough to be asked.
	user string
	// tmp is the process's /tmp. It is held for the length of a batch, since the container may end first.
	tmp          *os.File
	recent, held bool
	// named says that it has had a map or a jitdump.
	named bool
}

// sampled notes that the batch points into the anonymous code that some processes wrote.
func (js *jits) sampled(writers []track.Writer, ps *processes) {
	var code anonymousCode
	for _, writer := range withEarlierForks(writers, ps) {
		roots := ps.roots(writer.PID)
		j := js.hold(writer.PID, ps.born(writer.PID), roots)
		if writer.Dump != nil {
			if file := ps.files.openMapped(*writer.Dump, roots); file != nil {
				j.dump.Use(file)
				j.named = true
			}
		}
		code.writers = append(code.writers, j)
		code.lineage = append(code.lineage, livenames.Writer{History: &j.dump, Until: writer.Until}, livenames.Writer{History: &j.index, Until: writer.Until})
	}
	js.inBatch = append(js.inBatch, code)
}

// withEarlierForks adds the writers from forks that we did not see.
func withEarlierForks(writers []track.Writer, ps *processes) []track.Writer {
	for writers = slices.Clip(writers); len(writers) < track.MaxWriters; {
		oldest := writers[len(writers)-1]
		parent, forked := procfs.ForkedFrom(oldest.PID)
		if !forked {
			break
		}
		writer := track.Writer{PID: parent, Until: oldest.Until}
		if oldest.Dump != nil { // The child still maps its parent's.
			writer.Dump = ps.tracker.DumpOf(parent)
		}
		writers = append(writers, writer)
	}
	return writers
}

// holdsJIT fits [track.Tracker.HoldsJIT]. It is asked only about files in which no ELF file was found.
func (js *jits) holdsJIT(m *perfevent.Mmap, writers []track.Writer, ps *processes) bool {
	if p := ps.known[m.PID]; p != nil && p.partial {
		return false
	}
	return m.Shared || strings.HasPrefix(m.Path, "/memfd:") && m.Offset == 0 || slices.ContainsFunc(writers, func(w track.Writer) bool {
		var probe jits
		defer probe.release()
		return w.Dump != nil || probe.hold(w.PID, ps.born(w.PID), ps.roots(w.PID)).open()
	})
}

// observe reads what the maps have gained. The more often, the better their lines are dated.
func (js *jits) observe(clockOffset int64) {
	for _, j := range js.held {
		j.open()
		j.index.Observe(time.Now().UnixNano()-clockOffset, clockOffset)
	}
}

// hold finds where a process has its map, and keeps that open until release.
func (js *jits) hold(pid uint32, born time.Time, roots []string) *jit {
	j := js.known[pid]
	if j == nil || !j.born.Equal(born) {
		j = &jit{born: born, name: "perf-" + strconv.Itoa(int(pid)) + ".map"}
		if js.known == nil {
			js.known = map[uint32]*jit{}
		}
		js.known[pid] = j
	}
	if j.held {
		return j
	}
	if ids := procfs.Status(pid, "NSpid"); len(ids) > 0 {
		j.name = "perf-" + ids[len(ids)-1] + ".map"
	}
	if users := procfs.Status(pid, "Uid"); len(users) > 1 {
		j.user = users[1]
	}
	for i := 0; j.tmp == nil && i < len(roots); i++ {
		if root, err := os.OpenRoot(roots[i]); err == nil { // A link in the container cannot lead out of it.
			j.tmp, _ = root.OpenFile("tmp", os.O_RDONLY|unix.O_DIRECTORY, 0)
			root.Close()
			break
		}
	}
	j.recent, j.held, js.held = true, true, append(js.held, j)
	return j
}

// open gives the index the map, if there is one. Anyone may write to /tmp, so the map must be a plain file of the process's user, or of root.
func (j *jit) open() bool {
	// Most runtimes write no map, and this is the cheapest way to see that.
	if j.tmp == nil || unix.Fstatat(int(j.tmp.Fd()), j.name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) != nil {
		return false
	}
	handle, err := os.OpenFile(procfs.Path(j.tmp)+"/"+j.name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer handle.Close()
	info, err := handle.Stat()
	if err != nil || !info.Mode().IsRegular() || info.ModTime().Add(fileTimeGrain).Before(j.born) {
		return false
	}
	if owner := strconv.FormatUint(uint64(info.Sys().(*syscall.Stat_t).Uid), 10); !slices.Contains([]string{"0", j.user}, owner) && j.user != "" {
		return false
	}
	file, err := os.Open(procfs.Path(handle))
	if err != nil {
		return false
	}
	j.index.Use(file)
	j.named = true
	return true
}

// release closes what was held for a batch, and keeps all indexes together within twice the bound on one.
func (js *jits) release() {
	for _, j := range js.held {
		j.held = false
		j.dump.Use(nil)
		if j.index.Use(nil); j.tmp != nil {
			j.tmp.Close()
			j.tmp = nil
		}
	}
	js.held, js.inBatch = nil, nil
	symbols := 0
	for _, j := range js.known {
		if own := j.index.Len() + j.dump.Len(); symbols+own <= 2*livenames.MaxJITSymbols {
			symbols += own
		} else {
			j.index, j.dump = livenames.JIT{}, livenames.Dump{}
		}
	}
}

// tidy forgets the processes that were not sampled since it last ran.
func (js *jits) tidy() {
	maps.DeleteFunc(js.known, func(_ uint32, j *jit) bool {
		idle := !j.recent
		j.recent = false
		return idle
	})
}
