package sampler

import (
	"encoding/binary"
	"os"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/livenames"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/buildid"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// kernel is the running kernel's code.
type kernel struct {
	names *livenames.Kernel
	// modules is what was loaded, and where, when the names were read.
	modules string
}

// load gives the tracker the kernel's mappings. No batch may be under way.
func (k *kernel) load(tracker *track.Tracker, arch batch.Arch, warn func(string)) {
	k.names, k.modules, tracker.Kernel.Code = nil, loadedModules(), nil
	var regions []livenames.Region
	if file, err := os.Open("/proc/kallsyms"); err == nil {
		defer file.Close()
		k.names, _ = livenames.ReadKernel(file) // What was read before an error is still right.
		regions = k.names.Regions()
	}
	if len(regions) == 0 {
		warn("kernel frames have no names, since /proc/kallsyms hides its addresses; grant CAP_SYSLOG, and set the sysctl kernel.kptr_restrict below 2")
		if regions = []livenames.Region{{Start: 1 << 63, Limit: 1<<64 - 1}}; arch == batch.Arch_ARCH_ARM {
			regions = []livenames.Region{{Start: 1 << 30, Limit: 1 << 32}}
		}
	}
	kernelID, placed := noteID("/sys/kernel/notes"), false
	for _, region := range regions {
		m := perfevent.Mmap{Kernel: true, Start: region.Start, Length: region.Limit - region.Start, Path: "[" + region.Module + "]"}
		switch {
		case region.Module != "":
			m.BuildID = noteID("/sys/module/" + region.Module + "/notes/.note.gnu.build-id")
		case !placed: // Offsets count from the start of its code, so only one region can bear its ID.
			m.Path, m.BuildID, placed = track.KernelPath, kernelID, true
		default:
			m.Path = "[kernel]"
		}
		tracker.Mmap(m)
	}
}

func noteID(path string) string {
	notes, _ := os.ReadFile(path)
	return buildid.InNotes(notes, 4, binary.NativeEndian)
}

func (k *kernel) outdated() bool { return k.modules != loadedModules() }

// loadedModules leaves out the counts of users, which change all the time.
func loadedModules() string {
	var list strings.Builder
	for line := range strings.Lines(procfs.Line("/proc/modules")) {
		if fields := strings.Fields(line); len(fields) >= 6 {
			list.WriteString(fields[0] + fields[5])
		}
	}
	return list.String()
}
