package ingest

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/fleetprof/fleetprof/ingest/internal/livenames"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/internal/format/unpack"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// hostNames finds what a capture does not say of its binaries: build IDs, and the names of kernel and JIT code.
type hostNames struct {
	*inputReader
	kallsyms *symtab.Kallsyms
	searched bool
	jitFiles map[string]jitFile
	// histories has an entry for each anonymous binary of the batch in hand, which is nil if one table names it.
	histories []livenames.History
	members   map[memberKey]member
}

// maxRemembered bounds each cache of a hostNames, since a pipe may run for ever.
const maxRemembered = 1024

type memberKey struct {
	archive string
	offset  uint64
}

type member struct {
	buildID, path string
	start         uint64
}

func newHostNames(ir *inputReader) (*hostNames, error) {
	h := &hostNames{inputReader: ir, jitFiles: map[string]jitFile{}, members: map[memberKey]member{}}
	if ir.Kallsyms == "" {
		return h, nil
	}
	var err error
	if h.kallsyms, err = readText(ir.Kallsyms, symtab.ReadKallsyms); err != nil {
		return h, fmt.Errorf("kallsyms %s: %w", ir.Kallsyms, err)
	}
	return h, nil
}

// member finds the library that a mapping of an APK is of, and gives the mapping its build ID.
func (h *hostNames) member(m *perfevent.Mmap) (path string, start uint64, ok bool) {
	if h.IdentifyInArchive == nil || !elfimage.IsArchive(strings.TrimSuffix(m.Path, " (deleted)")) {
		return "", 0, false
	}
	key := memberKey{m.Path, m.Offset}
	found, known := h.members[key]
	if !known {
		found.buildID, found.path, found.start = h.IdentifyInArchive(m.Path, m.Offset, batch.Arch_ARCH_UNKNOWN)
		remember(h.members, key, found)
	}
	if found.buildID == "" {
		return "", 0, false
	}
	m.BuildID = found.buildID
	return found.path, found.start, true
}

func remember[K comparable, V any](cache map[K]V, key K, value V) {
	if len(cache) >= maxRemembered {
		clear(cache)
	}
	cache[key] = value
}

func (h *hostNames) describe(b *track.Binary, arch batch.Arch, kernelID string) {
	switch {
	case b.Origin == batch.Origin_ORIGIN_KERNEL:
		if b.Names.Table == nil {
			b.Names = h.kernelNames(b, kernelID)
		}
	case b.Origin == batch.Origin_ORIGIN_ANONYMOUS:
		h.describeJIT(b)
	case b.BuildID == "" && h.Identify != nil:
		b.BuildID = h.Identify(b.Path, arch)
	}
}

func (h *hostNames) kernelNames(b *track.Binary, kernelID string) symtab.Names {
	anchor, isKernel := strings.CutPrefix(b.Source.Path, track.KernelPath)
	if h.kallsyms == nil && h.Local && !h.searched && kernelID != "" {
		h.kallsyms, h.searched = localKallsyms(kernelID, h.Cache), true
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

// readText parses a text file, which may be compressed.
func readText[T any](path string, parse func(io.Reader) (T, error)) (none T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return none, err
	}
	defer file.Close()
	in, err := unpack.Open(file)
	if err != nil {
		return none, err
	}
	defer in.Close()
	return parse(convert.Text(in))
}
