package ingest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/livenames"
	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// jitFile is a perf-PID.map or a jitdump as it was at some size.
type jitFile struct {
	size int64
	// table has the last name of each address, and loads all of a jitdump's.
	table *symtab.Table
	loads livenames.Recorded
}

// describeJIT gives anonymous code the largest of its tables, by which the assembler leaves room for names.
// Where that table is not all there is to know, finish replaces them.
func (h *hostNames) describeJIT(b *track.Binary) {
	var lineage livenames.Lineage
	var largest *symtab.Table
	timed := false
	for _, writer := range b.Writers {
		for _, file := range h.filesOf(writer) {
			var history livenames.History = livenames.Timeless{Table: file.table}
			if file.loads != nil {
				history, timed = file.loads, true
			}
			lineage = append(lineage, livenames.Writer{History: history, Until: writer.Until})
			if largest == nil || file.table.Len() > largest.Len() {
				largest = file.table
			}
		}
	}
	if largest != nil {
		b.Names = symtab.Names{Table: largest}
	}
	if h.histories = append(h.histories, nil); timed || len(lineage) > 1 {
		h.histories[len(h.histories)-1] = lineage
	}
}

func (h *hostNames) finish(b *batch.Batch, clockOffset int64) {
	histories := make([]livenames.History, len(b.Binaries))
	for i, binary := range b.Binaries {
		if binary.Origin == batch.Origin_ORIGIN_ANONYMOUS { // A batch lists binaries in the order in which they were described.
			histories[i], h.histories = h.histories[0], h.histories[1:]
		}
	}
	livenames.FillJITs(b, histories, clockOffset)
}

// holdsJIT reports whether a JIT has named code in a mapping, and no binary is known for it.
func (h *hostNames) holdsJIT(m *perfevent.Mmap, writers []track.Writer) bool {
	named := slices.ContainsFunc(writers, func(writer track.Writer) bool {
		return slices.ContainsFunc(h.filesOf(writer), func(f jitFile) bool { return f.table.Overlaps(m.Start, m.Start+m.Length) })
	})
	return named && (h.Identify == nil || h.Identify(m.Path, batch.Arch_ARCH_UNKNOWN) == "")
}

// filesOf returns a process's jitdump and its map, or those of them that it has.
func (h *hostNames) filesOf(writer track.Writer) (files []jitFile) {
	dump := fmt.Sprintf("/tmp/jit-%d.dump", writer.PID)
	if writer.Dump != nil {
		dump = writer.Dump.Path
	}
	for _, file := range []jitFile{h.findJITFile(dump, readJITDump), h.findJITFile(fmt.Sprintf("/tmp/perf-%d.map", writer.PID), readPerfMap)} {
		if file.table != nil {
			files = append(files, file)
		}
	}
	return files
}

// findJITFile looks beside the capture, and then where the process wrote the file.
func (h *hostNames) findJITFile(written string, read func(path string, size int64) (jitFile, error)) jitFile {
	var paths []string
	if h.folder != "" {
		paths = append(paths, filepath.Join(h.folder, filepath.Base(written)))
	}
	if h.Local {
		paths = append(paths, written)
	}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if known := h.jitFiles[path]; known.size != info.Size() {
			file, err := read(path, info.Size())
			if err != nil && known.size == 0 {
				h.warn("%s gives no names, or not all: %v", path, err)
			}
			file.size = info.Size()
			remember(h.jitFiles, path, file)
		}
		return h.jitFiles[path]
	}
	return jitFile{}
}

func readPerfMap(path string, _ int64) (jitFile, error) {
	table, err := readText(path, symtab.ReadPerfMap)
	return jitFile{table: table}, err
}

func readJITDump(path string, size int64) (jitFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return jitFile{}, err
	}
	defer file.Close()
	loads, err := symtab.ReadJITDump(file, size)
	var table symtab.Table
	for _, load := range loads {
		table.Add(load.Start, load.Limit-load.Start, []byte(load.Name))
	}
	return jitFile{table: table.Seal(), loads: loads}, err
}
