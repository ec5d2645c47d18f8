package sampler

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fleetprof/fleetprof/ingest/internal/livenames"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
)

// fileTimeGrain is how far a file system may round a time down.
const fileTimeGrain = 2 * time.Second

// jits finds the perf-PID.map of each process whose anonymous code is sampled.
type jits struct {
	known   map[uint32]*jit
	inBatch []*jit
}

type jit struct {
	index livenames.JIT
	// name has the ID that the process knows itself by, which in a container is another than ours.
	name string
	// born is when the process began, if we saw that. An older map was left by another with its ID.
	born time.Time
	// user is the process's, if it lived long enough to be asked.
	user string
	// tmp is the process's /tmp. It is held for the length of a batch, since the container may end first.
	tmp    *os.File
	recent bool
}

// sampled notes that the batch points into a process's anonymous code.
func (js *jits) sampled(pid uint32, born time.Time, roots []string) {
	j := js.known[pid]
	if j == nil || !j.born.Equal(born) {
		j = &jit{born: born, name: "perf-" + strconv.Itoa(int(pid)) + ".map"}
		if js.known == nil {
			js.known = map[uint32]*jit{}
		}
		js.known[pid] = j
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
	j.recent, js.inBatch = true, append(js.inBatch, j)
}

// open returns the names, or nil. Anyone may write to /tmp, so the map must be a plain file of the process's user, or of root.
func (j *jit) open() livenames.Source {
	if j.tmp == nil {
		return nil
	}
	handle, err := os.OpenFile(procfs.Path(j.tmp)+"/"+j.name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	defer handle.Close()
	info, err := handle.Stat()
	if err != nil || !info.Mode().IsRegular() || info.ModTime().Add(fileTimeGrain).Before(j.born) {
		return nil
	}
	if owner := strconv.FormatUint(uint64(info.Sys().(*syscall.Stat_t).Uid), 10); !slices.Contains([]string{"0", j.user}, owner) && j.user != "" {
		return nil
	}
	file, err := os.Open(procfs.Path(handle))
	if err != nil {
		return nil
	}
	j.index.Use(file)
	return &j.index
}

// release closes what was held for a batch, and keeps all indexes together within twice the bound on one.
func (js *jits) release() {
	for _, j := range js.inBatch {
		if j.index.Use(nil); j.tmp != nil {
			j.tmp.Close()
			j.tmp = nil
		}
	}
	js.inBatch = nil
	symbols := 0
	for _, j := range js.known {
		if symbols += j.index.Len(); symbols > 2*livenames.MaxJITSymbols {
			symbols, j.index = symbols-j.index.Len(), livenames.JIT{}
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
