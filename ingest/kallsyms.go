package ingest

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"regexp"

	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/store/cache"
)

// localKallsyms returns this machine's list for the kernel of that build ID, or nil.
func localKallsyms(kernelID, cacheFolder string) *symtab.Kallsyms {
	if notes, err := os.ReadFile("/sys/kernel/notes"); err == nil && elfimage.NoteBuildID(notes, 4, binary.NativeEndian) == kernelID {
		if kallsyms, err := runningKallsyms("/proc", cacheFolder); err == nil {
			return kallsyms
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		if kallsyms, err := readText(filepath.Join(home, ".debug", track.KernelPath, kernelID, "kallsyms"), symtab.ReadKallsyms); err == nil {
			return kallsyms
		}
	}
	return nil
}

// runningKallsyms goes through the cache, since the kernel takes long to spell out its list. That changes with a boot, and with its modules.
func runningKallsyms(proc, cacheFolder string) (*symtab.Kallsyms, error) {
	const name = "kallsyms"
	boot, err := os.ReadFile(filepath.Join(proc, "sys/kernel/random/boot_id"))
	if err != nil || cacheFolder == "" {
		return readText(filepath.Join(proc, name), symtab.ReadKallsyms)
	}
	modules, _ := os.ReadFile(filepath.Join(proc, "modules")) // A kernel that cannot load any has no such file.
	// A line gives a module's name and size, then its users, which come and go, and then its address.
	source := string(boot) + regexp.MustCompile(`(?m)^(\S+ \S+) \S+ \S+`).ReplaceAllString(string(modules), "$1")

	folder := cache.New(cacheFolder, 0)
	defer folder.Close()
	if kallsyms, err := symtab.LoadKallsyms(folder.Recall(name, source)); err == nil {
		return kallsyms, nil
	}
	kallsyms, err := readText(filepath.Join(proc, name), symtab.ReadKallsyms)
	if err == nil {
		folder.Keep(name, source, kallsyms.Save())
	}
	return kallsyms, err
}
