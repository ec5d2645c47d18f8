package ingest

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// hostNames finds what a capture does not say of its binaries: build IDs, and the names of kernel and JIT code.
type hostNames struct {
	*job
	kallsyms *symtab.Kallsyms
	searched bool
	live     bool
}

func newHostNames(j *job) (*hostNames, error) {
	h := &hostNames{job: j}
	if j.Kallsyms == "" {
		return h, nil
	}
	var err error
	if h.kallsyms, err = readText(j.Kallsyms, symtab.ReadKallsyms); err != nil {
		return h, fmt.Errorf("kallsyms %s: %w", j.Kallsyms, err)
	}
	return h, nil
}

func (h *hostNames) close() {}

func (h *hostNames) describe(b *track.Binary, arch batch.Arch, kernelID string) {
	switch {
	case b.Origin == batch.Origin_ORIGIN_KERNEL:
		if b.Names.Table == nil {
			b.Names = h.kernelNames(b, kernelID)
		}
	case b.Origin == batch.Origin_ORIGIN_ANONYMOUS:
		if b.Names.Table == nil {
			b.Names.Table = h.jitNames(b.Source.PID)
		}
	case b.BuildID == "" && h.Identify != nil:
		b.BuildID = h.Identify(b.Path, arch)
	}
}

func (h *hostNames) kernelNames(b *track.Binary, kernelID string) symtab.Names {
	anchor, isKernel := strings.CutPrefix(b.Source.Path, track.KernelPath)
	if h.kallsyms == nil && h.Local && !h.searched && kernelID != "" {
		h.kallsyms, h.searched = localKallsyms(kernelID), true
	}
	switch {
	case h.kallsyms == nil:
		return symtab.Names{}
	case !isKernel:
		return h.kallsyms.Module(b.Path, b.Source.Start, b.Source.Start+b.Source.Length)
	case b.Source.Start == 0: // The recorder was not allowed to see where the kernel lay.
		return h.kallsyms.Kernel("", 0)
	}
	return h.kallsyms.Kernel(anchor, b.Source.Start)
}

// localKallsyms returns this machine's list for the kernel of that build ID, or nil.
func localKallsyms(kernelID string) *symtab.Kallsyms {
	var paths []string
	if notes, err := os.ReadFile("/sys/kernel/notes"); err == nil && elfimage.NoteBuildID(notes, 4, binary.NativeEndian) == kernelID {
		paths = append(paths, "/proc/kallsyms")
	}
	if home, err := os.UserHomeDir(); err == nil {
		paths = append(paths, filepath.Join(home, ".debug", track.KernelPath, kernelID, "kallsyms"))
	}
	for _, path := range paths {
		if kallsyms, err := readText(path, symtab.ReadKallsyms); err == nil {
			return kallsyms
		}
	}
	return nil
}

func (h *hostNames) jitNames(pid uint32) *symtab.Table {
	var folders []string
	if h.folder != "" {
		folders = append(folders, h.folder)
	}
	if h.Local {
		folders = append(folders, "/tmp")
	}
	for _, folder := range folders {
		path := filepath.Join(folder, fmt.Sprintf("perf-%d.map", pid))
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		table, err := readText(path, symtab.ReadPerfMap)
		if err == nil {
			return table
		}
		h.warn("%s gives no names: %v", path, err)
	}
	return nil
}

// readText parses a text file, which may be compressed.
func readText[T any](path string, parse func(io.Reader) (T, error)) (none T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return none, err
	}
	defer file.Close()
	in, err := decompress(file)
	if err != nil {
		return none, err
	}
	defer in.close()
	return parse(asText(in))
}

// asText decodes text as its byte order mark says, or else as UTF-8.
func asText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
