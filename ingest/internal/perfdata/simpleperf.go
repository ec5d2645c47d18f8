package perfdata

import (
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/perfevent"
	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
	"github.com/fleetprof/fleetprof/ingest/internal/track"
	"github.com/fleetprof/fleetprof/internal/format/protoscan"
)

// Types of file in simpleperf's symbol sections, DSO_* in simpleperf.
const (
	fileKernel    = 0
	fileModule    = 1
	fileELF       = 2
	fileDex       = 3
	fileSymbolMap = 4
)

// unknownOffset is what simpleperf stores where it did not learn a file offset.
const unknownOffset = 1<<64 - 1

// androidFile is the symbols that simpleperf stored for one file.
type androidFile struct {
	path    string
	kind    uint64
	symbols symtab.Table
	// The lowest address of code, and where that lies in an ELF file or in a module's memory.
	minAddress, minOffset uint64
}

// names returns the file's symbols as they apply to a binary's offsets.
func (f *androidFile) names(binary *track.Binary) symtab.Names {
	names, source := symtab.Names{Table: &f.symbols}, &binary.Source
	switch {
	case f.kind == fileKernel, f.kind == fileModule && f.minOffset == unknownOffset:
		names.Base = source.Start // The symbols are at run-time addresses.
	case f.kind == fileSymbolMap, isJITCache(f.path):
		names.Base = source.Start - source.Offset
	case f.kind == fileDex:
	case f.minOffset == unknownOffset: // The mapping starts at the lowest address of code.
		names.Base = f.minAddress - source.Offset
	default:
		names.Base = f.minAddress - f.minOffset
	}
	return names
}

func isJITCache(path string) bool {
	return strings.Contains(path, "_jit_app_cache") || strings.Contains(path, "_jit_zygote_cache")
}

// readFiles reads a section of entries that each begin with their size.
func (r *reader) readFiles(data []byte, parse func([]byte) (*androidFile, bool)) bool {
	r.format, r.assembler.Simpleperf = "simpleperf", true
	for c := (perfevent.Cursor{Rest: data}); len(c.Rest) > 0; {
		file, ok := parse(c.Bytes(uint64(c.U32())))
		if !ok || c.Short {
			return false
		}
		file.symbols.Seal()
		r.androidFiles[file.path] = file
	}
	return true
}

// parseFile reads an entry of the older section, which has a fixed layout.
func parseFile(data []byte) (*androidFile, bool) {
	c := perfevent.Cursor{Rest: data}
	f := &androidFile{path: c.Text(), kind: uint64(c.U32()), minAddress: c.U64(), minOffset: unknownOffset}
	for n := c.U32(); n > 0 && !c.Short; n-- {
		f.symbols.Add(c.U64(), uint64(c.U32()), []byte(c.Text()))
	}
	if (f.kind == fileELF || f.kind == fileModule) && len(c.Rest) >= 8 {
		f.minOffset = c.U64()
	}
	return f, !c.Short
}

// parseFile2 reads an entry of the newer section, which is a FileFeature message.
func parseFile2(data []byte) (*androidFile, bool) {
	f := &androidFile{minOffset: unknownOffset}
	rest := protoscan.Each(data, func(field protoscan.Field) {
		switch field.Number {
		case 1:
			f.path = string(field.Bytes)
		case 2:
			f.kind = field.Varint
		case 3:
			f.minAddress = field.Varint
		case 4:
			symbol := firstFields(field.Bytes)
			f.symbols.Add(symbol[1].Varint, symbol[2].Varint, symbol[3].Bytes)
		case 6, 7: // An ELF file's or a module's own fields.
			f.minOffset = firstFields(field.Bytes)[1].Varint
		}
	})
	return f, len(rest) == 0
}

// firstFields returns fields 1 to 3 of a message, by number.
func firstFields(message []byte) (fields [4]protoscan.Field) {
	protoscan.Each(message, func(field protoscan.Field) {
		if int(field.Number) < len(fields) {
			fields[field.Number] = field
		}
	})
	return fields
}

// readMetaInfo reads simpleperf's pairs of key and value.
func (r *reader) readMetaInfo(c *perfevent.Cursor) {
	r.format, r.assembler.Simpleperf = "simpleperf", true
	for len(c.Rest) > 0 {
		switch key, value := c.Text(), c.Text(); key {
		case "timestamp": // When recording ended.
			if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
				r.clock.end = time.Unix(int64(seconds), 0)
			}
		case "event_type_info": // A line of NAME,TYPE,CONFIG for each event.
			for line := range strings.SplitSeq(value, "\n") {
				if fields := strings.Split(line, ","); len(fields) == 3 {
					r.nameEvents(fields[0], fields[1], fields[2])
				}
			}
		}
	}
}

func (r *reader) nameEvents(name, kind, config string) {
	for _, event := range r.events.List {
		// The generic events keep perf's names, so that "cpu-cycles" merges with "cycles".
		if event.Type > perfevent.TypeSoftware && strconv.FormatUint(uint64(event.Type), 10) == kind && strconv.FormatUint(event.Config, 10) == config {
			event.Name = name
		}
	}
}
