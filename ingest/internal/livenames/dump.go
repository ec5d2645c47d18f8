package livenames

import (
	"os"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
)

const (
	// maxDumpEntries bounds the index of one jitdump to the memory of a map's. Past it the older half is dropped.
	maxDumpEntries = MaxJITSymbols / 2
	// maxMoveSearch bounds the entries that one update looks through for code that was moved.
	maxMoveSearch = 1 << 26
)

// Dump is an index of a jit-PID.dump. It reads each record once as the file grows, and again only for its name.
type Dump struct {
	file    *os.File
	info    os.FileInfo
	reader  *symtab.JITDump
	entries []dumpEntry
	read    int64
}

type dumpEntry struct {
	start, limit uint64
	// at is where the records that name it begin.
	since, at int64
}

// Use sets the file to read, which the Dump closes when it is given the next, or nil.
func (d *Dump) Use(file *os.File) {
	if d.file != nil {
		d.file.Close()
	}
	d.file = file
}

// Len returns the size of the index, in symbols of a map.
func (d *Dump) Len() int { return 2 * len(d.entries) }

func (d *Dump) update() {
	info, err := d.file.Stat()
	if err != nil {
		return
	}
	if d.reader == nil || !os.SameFile(info, d.info) || info.Size() < d.read {
		d.entries = nil
		if d.reader, err = symtab.OpenJITDump(d.file); err != nil {
			return
		}
		d.read = d.reader.First
	}
	d.info = info
	for budget := maxMoveSearch; ; {
		found, err := d.reader.Entry(d.file, d.read, info.Size())
		if err != nil {
			return
		}
		entry := dumpEntry{found.Start, found.Limit, found.Since, d.read}
		for i := len(d.entries) - 1; found.MovedFrom != 0 && i >= 0 && budget > 0; i, budget = i-1, budget-1 {
			if d.entries[i].start == found.MovedFrom {
				entry.at = d.entries[i].at
				break
			}
		}
		if len(d.entries) == maxDumpEntries {
			d.entries = slices.Delete(d.entries, 0, maxDumpEntries/2)
		}
		d.entries, d.read = append(d.entries, entry), found.Next
	}
}

// Loads implements [History].
func (d *Dump) Loads(addresses []uint64, from int64) (loads []symtab.Load) {
	if d.file == nil {
		return nil
	}
	d.update()
	open := unsettled(slices.Clone(addresses))
	for _, entry := range slices.Backward(d.entries) {
		if !open.covered(entry.start, entry.limit) {
			continue
		}
		named, _ := d.reader.Entry(d.file, entry.at, d.read) // Without a name it still hides older code.
		load := symtab.Load{Start: entry.start, Limit: entry.limit, Name: named.Name, Since: entry.since}
		open.settle(load, from)
		loads = append(loads, load)
	}
	slices.Reverse(loads)
	return loads
}
