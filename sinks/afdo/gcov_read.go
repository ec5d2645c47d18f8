package afdo

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// gcovReader keeps its first error. After one, it reads zeros, and so every loop ends.
type gcovReader struct {
	data    []byte
	offset  int
	err     error
	format  Format
	symbols []Symbol
	// textUnit is how many bytes one unit of a string's length stands for.
	textUnit int
}

func parseGcov(data []byte) (*Profile, Format, error) {
	r := &gcovReader{data: data, offset: len(gcovMagic), textUnit: 1}
	switch version := r.u32("the version"); version {
	case 2:
		r.format = Gcov2
	case 3:
		r.format = Gcov3
	default:
		r.fail(r.offset-4, "version %d is not 2 or 3; if it is a later one, upgrade fleetprof", version)
	}
	r.take(4, "the header")
	if r.format == Gcov3 {
		r.skipSummary()
	}
	r.readNames()
	profile := r.readFunctions()
	r.readTrailer()
	if r.err != nil {
		return nil, "", r.err
	}
	return profile, r.format, nil
}

func (r *gcovReader) fail(offset int, format string, args ...any) {
	if r.err == nil {
		r.err = &FormatError{offset, fmt.Sprintf(format, args...)}
	}
}

func (r *gcovReader) left() int { return len(r.data) - r.offset }

func (r *gcovReader) take(size int, what string) []byte {
	if size > r.left() {
		r.fail(r.offset, "the file ends inside %s", what)
	}
	if r.err != nil {
		return nil
	}
	r.offset += size
	return r.data[r.offset-size : r.offset]
}

func (r *gcovReader) u32(what string) uint32 {
	if field := r.take(4, what); field != nil {
		return binary.LittleEndian.Uint32(field)
	}
	return 0
}

func (r *gcovReader) u64(what string) uint64 {
	if field := r.take(8, what); field != nil {
		return binary.LittleEndian.Uint64(field)
	}
	return 0
}

// count reads how many items follow, each of at least itemBytes.
func (r *gcovReader) count(itemBytes int, items string) int {
	at := r.offset
	return r.bounded(at, uint64(r.u32("a count")), itemBytes, items)
}

func (r *gcovReader) bounded(at int, count uint64, itemBytes int, items string) int {
	if count > uint64(r.left()/itemBytes) {
		r.fail(at, "%d %s cannot fit in the %d bytes left", count, items, r.left())
		return 0
	}
	return int(count)
}

func (r *gcovReader) text() string {
	at := r.offset
	text := r.take(r.textUnit*r.count(r.textUnit, "units of text"), "a name")
	if len(text) == 0 {
		return ""
	}
	for i, c := range text {
		if c == 0 {
			return string(text[:i])
		}
	}
	r.fail(at, "a name does not end in NUL")
	return ""
}

func (r *gcovReader) tag(want uint32, section string) {
	if got := r.u32(section); got != want {
		r.fail(r.offset-4, "found %#08x where %s should begin with %#08x", got, section, want)
	}
}

func (r *gcovReader) section(tag uint32, name string) {
	r.tag(tag, name)
	r.u32(name)
}

// skipSummary passes over the summary, which is recomputed whenever a profile is written.
func (r *gcovReader) skipSummary() {
	r.tag(tagSummary, "the summary")
	r.take(summaryHeadBytes, "the summary")
	at := r.offset
	rows := r.bounded(at, r.u64("the summary"), summaryRowBytes, "summary rows")
	r.take(rows*summaryRowBytes, "the summary")
}

func (r *gcovReader) readNames() {
	r.section(tagNames, "the name table")
	var files []string
	if r.format == Gcov3 {
		for range r.count(minStringBytes, "files") {
			files = append(files, r.text())
		}
	}
	names := r.count(minStringBytes, "names")
	// Older releases of create_gcov, Debian's among them, pad strings and measure them in words. The empty first name shows it.
	if r.format == Gcov2 && names > 1 && bytes.HasPrefix(r.data[r.offset:], []byte{1, 0, 0, 0, 0, 0, 0, 0}) {
		r.textUnit = 4
	}
	for range names {
		symbol := Symbol{Name: r.text()}
		if r.format == Gcov3 {
			if file := r.u32("the name table"); uint64(file) < uint64(len(files)) {
				symbol.File = files[file]
			} else if file != unknownFile {
				r.fail(r.offset-4, "file index %d is outside the table of %d", file, len(files))
			}
		}
		r.symbols = append(r.symbols, symbol)
	}
}

func (r *gcovReader) symbol(at int, index uint64) Symbol {
	if index >= uint64(len(r.symbols)) {
		r.fail(at, "name index %d is outside the table of %d", index, len(r.symbols))
		return Symbol{}
	}
	if r.symbols[index].Name == "" {
		r.fail(at, "name index %d is the empty name", index)
	}
	return r.symbols[index]
}

func (r *gcovReader) instanceName() Symbol {
	at := r.offset
	return r.symbol(at, uint64(r.u32("a function")))
}

func (r *gcovReader) readFunctions() *Profile {
	profile := &Profile{}
	r.section(tagFunctions, "the functions")
	for range r.count(8+minInstanceBytes, "functions") {
		head, timestamp := r.u64("a function"), uint64(0)
		if r.format == Gcov3 {
			timestamp = r.u64("a function")
		}
		symbol := r.instanceName()
		if profile.Functions[symbol] != nil {
			r.fail(r.offset-4, "function %q has two records", symbol.Name)
		}
		function := profile.Function(symbol)
		function.Head, function.Timestamp = head, timestamp
		r.readInstance(&function.Instance, 0)
	}
	return profile
}

func (r *gcovReader) location() Location {
	packed := r.u32("a location")
	return Location{uint16(packed >> 16), uint16(packed)}
}

// readInstance reads what follows an instance's name. A location that repeats is added up, as create_gcov's
// tools do: it writes one when it cuts off the discriminator bits that tell copies of a loop apart.
func (r *gcovReader) readInstance(in *Instance, depth int) {
	if depth > MaxDepth {
		r.fail(r.offset, "inlining is deeper than %d", MaxDepth)
	}
	positions, callsites := r.count(minPositionBytes, "positions"), r.count(4+minInstanceBytes, "call sites")
	for i := 0; i < positions && r.err == nil; i++ {
		position := in.Position(r.location())
		targets := r.count(targetRecordBytes, "call targets")
		position.Count = saturate.AddUnsigned(position.Count, r.u64("a position"))
		for range targets {
			r.u32("a call target")
			at := r.offset
			position.AddTarget(r.symbol(at, r.u64("a call target")), r.u64("a call target"))
		}
	}
	for i := 0; i < callsites && r.err == nil; i++ {
		r.readInstance(in.Inline(Callsite{r.location(), r.instanceName()}), depth+1)
	}
}

func (r *gcovReader) readTrailer() {
	r.section(tagModules, "the module list")
	if modules := r.u32("the module list"); modules != 0 {
		r.fail(r.offset-4, "the module list has %d entries, and GCC accepts none", modules)
	}
	if r.left() == 0 {
		return // GCC does without the working set.
	}
	r.section(tagWorkingSet, "the working set")
	r.take(workingSetBytes, "the working set")
	if r.left() > 0 {
		r.fail(r.offset, "%d bytes follow the end of the profile; to join profiles, use 'afdo merge'", r.left())
	}
}
