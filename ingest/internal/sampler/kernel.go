package sampler

import (
	"encoding/binary"
	"os"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/livenames"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/ingest/internal/transient"
	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// kernel is the running kernel's code.
type kernel struct {
	names *livenames.Kernel
	// modules is what was loaded, and where, when the names were read.
	modules string
	// failed says that the last load met a transient error.
	failed bool
}

// load gives the tracker the kernel's mappings. No batch may be under way.
// After a transient error it keeps what it had, and stays outdated.
func (k *kernel) load(tracker *track.Tracker, arch batch.Arch, warn func(string)) {
	modules, err := loadedModules()
	var names *livenames.Kernel
	if err == nil {
		names, err = readKallsyms()
	}
	if k.failed = err != nil; k.failed {
		warn("the kernel's names cannot be read for the moment, and are tried again: " + transient.Cause(err))
		return
	}
	k.names, k.modules, tracker.Kernel.Code = names, modules, nil
	var regions []livenames.Region
	if names != nil {
		regions = names.Regions()
	}
	if len(regions) == 0 {
		warn("kernel frames have no names, since /proc/kallsyms hides its addresses; grant CAP_SYSLOG, and set the sysctl kernel.kptr_restrict below 2")
		if regions = []livenames.Region{{Start: 1 << 63, Limit: 1<<64 - 1}}; arch == batch.Arch_ARCH_ARM {
			regions = []livenames.Region{{Start: 1 << 30, Limit: 1 << 32}}
		}
	}
	kernelID, placed := k.noteID("/sys/kernel/notes"), false
	for _, region := range regions {
		m := perfevent.Mmap{Kernel: true, Start: region.Start, Length: region.Limit - region.Start, Path: "[" + region.Module + "]"}
		switch {
		case region.Module != "":
			m.BuildID = k.noteID("/sys/module/" + region.Module + "/notes/.note.gnu.build-id")
		case !placed: // Offsets count from the start of its code, so only one region can bear its ID.
			m.Path, m.BuildID, placed = track.KernelPath+k.nameAt(region.Start), kernelID, true
		default:
			m.Path = "[kernel]"
		}
		tracker.Mmap(m)
	}
}

// nameAt returns the symbol that starts at an address, or "".
func (k *kernel) nameAt(address uint64) string {
	if k.names != nil {
		if symbols := k.names.Symbols([]uint64{address}); len(symbols) > 0 && symbols[0].Start == address {
			return symbols[0].Name
		}
	}
	return ""
}

// readKallsyms returns nil if the file is hidden from us. An error is transient.
func readKallsyms() (*livenames.Kernel, error) {
	file, err := os.Open("/proc/kallsyms")
	if err != nil {
		return nil, transient.Only(err)
	}
	defer file.Close()
	names, err := livenames.ReadKernel(file) // What was read before a lasting error is still right.
	return names, transient.Only(err)
}

func (k *kernel) noteID(path string) string {
	notes, err := os.ReadFile(path)
	k.failed = k.failed || transient.Is(err)
	return buildid.InNotes(notes, 4, binary.NativeEndian)
}

func (k *kernel) outdated() bool {
	modules, err := loadedModules()
	return k.failed || err == nil && modules != k.modules
}

// loadedModules leaves out the counts of users, which change all the time. An error is transient.
func loadedModules() (string, error) {
	text, err := os.ReadFile("/proc/modules")
	var list strings.Builder
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) >= 6 {
			list.WriteString(fields[0] + fields[5])
		}
	}
	return list.String(), transient.Only(err)
}
