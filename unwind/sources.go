package unwind

import (
	"cmp"
	"debug/elf"
	"errors"
	"slices"
	"sync"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/elfimage/gotable"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/cfi"
	"github.com/fleetprof/fleetprof/unwind/internal/code"
	"github.com/fleetprof/fleetprof/unwind/internal/ehabi"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

// Linkers make two to four read-only segments.
const maxSegments = 32

// lookup returns one table's rule at an ELF address, or nil.
type lookup func(address uint64) (*rule.Rule, error)

// sources are the places where a binary's rules come from.
type sources struct {
	// tables has the most exact first.
	tables []lookup
	// starts find the start of a function in the tables that give its bounds.
	starts []func(address uint64) (uint64, bool)
	exidx  *ehabi.Index
	// binary and code are nil if we have only a debug file. code is also nil for an architecture with no decoder.
	binary       *elfimage.Image
	code         *code.Reader
	isGo, isLibc bool
	// isJIT marks a file that holds one function of a JIT compiler.
	isJIT bool
	// goTable is nil except for Go 1.18 and later.
	goTable *gotable.Table

	// These two are set with code.
	isSwapcontextSlot func(slot uint64) bool
	afterGetcontext   func() uint64
}

// unwindable returns the description of an architecture, or nil if we do not unwind its stack copies.
func unwindable(id batch.Arch) *machine.Arch {
	if arch := machine.Of(id); arch != nil && arch.Unwinds {
		return arch
	}
	return nil
}

func abiOf(image *elfimage.Image) *machine.Arch {
	abi := unwindable(image.Arch())
	if abi == nil || image.Data != elf.ELFDATA2LSB || (image.Class == elf.ELFCLASS32) != (abi.WordBytes == 4) {
		return nil
	}
	return abi
}

func (t *Table) open(binary, debug *elfimage.Image, compact []byte) {
	if binary != nil && binary.HasCode() {
		t.binary, t.codeArch = binary, batch.Arch(t.abi.ID)
		t.isGo = binary.Section(".go.buildinfo") != nil
		t.isLibc = isLibc(binary)
		t.isJIT = isJITImage(binary)
		t.openGoTable()
		if code.CanRead(t.abi) {
			t.openCode(debug)
		}
		t.openEHFrame()
	}
	for _, image := range [...]*elfimage.Image{binary, debug} {
		if image != nil && image.Section(".debug_frame") != nil {
			t.openDebugFrame(image)
		}
	}
	if t.abi == &machine.ARM {
		t.openCompact(compact, cmp.Or(binary, debug))
		t.openExidx()
	}
}

func (t *Table) openCode(debug *elfimage.Image) {
	type segment struct {
		address uint64
		data    []byte
	}
	var segments []segment
	var text []uint64
	for _, p := range t.binary.Progs {
		if p.Type == elf.PT_LOAD && (p.Flags&elf.PF_W == 0 || p.Flags&elf.PF_X != 0) && len(segments) < maxSegments {
			segments = append(segments, segment{p.Vaddr, t.binary.Range(p.Off, p.Filesz)})
			if p.Flags&elf.PF_X != 0 {
				text = append(text, p.Vaddr)
			}
		}
	}
	symbols := sync.OnceValue(func() functions { return readFunctions(t.binary, debug) })
	noReturnSlots := sync.OnceValue(func() map[uint64]bool { return readSlots(t.binary, neverReturns) })
	swapcontextSlots := sync.OnceValue(func() map[uint64]bool { return readSlots(t.binary, swapcontextName) })
	t.isSwapcontextSlot = func(slot uint64) bool { return swapcontextSlots()[slot] }
	t.afterGetcontext = sync.OnceValue(t.findAfterGetcontext)
	t.code = &code.Reader{
		ABI:   t.abi,
		Entry: t.binary.Entry,
		Text:  text,
		ReadOnly: func(address uint64) []byte {
			for _, s := range segments {
				if into := address - s.address; into < uint64(len(s.data)) {
					return s.data[into:]
				}
			}
			return nil
		},
		AtCall:         func(returnAddress uint64) *rule.Rule { return t.fromTables(returnAddress-1, true) },
		Function:       func(address uint64) (code.Point, bool) { return symbols().find(address) },
		IsNoReturnSlot: func(slot uint64) bool { return noReturnSlots()[slot] },
	}
	if t.isJIT {
		t.code.Entry = 0 // It is that of the function, where no thread starts.
	}
}

// isJITImage recognizes the jitted-*.so files of perf inject: shared objects that no loader could link.
func isJITImage(image *elfimage.Image) bool {
	text := image.Section(".text")
	return image.Type == elf.ET_DYN && text != nil && text.Addr == image.Entry &&
		!slices.ContainsFunc(image.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_DYNAMIC })
}

func (t *Table) loaded(address uint64) []byte { return t.binary.Loaded(elfimage.Address(address)) }

// part finds a table by its segment, which stripping cannot remove, or else by its section.
func (t *Table) part(segment elf.ProgType, name string) (data []byte, address uint64) {
	var size uint64
	if section := t.binary.Section(name); section != nil && section.Type != elf.SHT_NOBITS {
		address, size = section.Addr, section.Size
	}
	for _, p := range t.binary.Progs {
		if p.Type == segment && segment != elf.PT_NULL && p.Filesz > 0 {
			address, size = p.Vaddr, p.Filesz
		}
	}
	if data = t.loaded(address); uint64(len(data)) < size {
		t.report(errors.New(name + " lies outside the file"))
		return nil, 0
	}
	return data[:size], address
}

func (t *Table) openEHFrame() {
	if header, address := t.part(elf.PT_GNU_EH_FRAME, ".eh_frame_hdr"); len(header) > 0 {
		section, err := cfi.FromHeader(t.abi, header, address, t.loaded)
		if t.report(err); err == nil {
			t.tables, t.starts = append(t.tables, section.Rule), append(t.starts, section.Start)
			return
		}
	}
	if data, address := t.part(elf.PT_NULL, ".eh_frame"); len(data) > 0 {
		section := cfi.EHFrame(t.abi, data, address)
		t.tables, t.starts = append(t.tables, section.Rule), append(t.starts, section.Start)
	}
}

// openDebugFrame puts off reading the section, which is often compressed and seldom needed.
func (t *Table) openDebugFrame(image *elfimage.Image) {
	section := sync.OnceValue(func() *cfi.Section {
		data, err := image.SectionData(".debug_frame")
		t.report(err)
		return cfi.DebugFrame(t.abi, data)
	})
	t.tables = append(t.tables, func(address uint64) (*rule.Rule, error) { return section().Rule(address) })
	t.starts = append(t.starts, func(address uint64) (uint64, bool) { return section().Start(address) })
}

func (t *Table) openCompact(data []byte, image *elfimage.Image) {
	if len(data) == 0 {
		return
	}
	compact, err := ehabi.ParseCompact(data)
	text := image.Section(".text")
	if text == nil {
		err = errors.New("compact table: the binary has no .text section for it to describe")
	}
	if t.report(err); err != nil {
		return
	}
	t.tables = append(t.tables, func(address uint64) (*rule.Rule, error) {
		if address-text.Addr >= text.Size {
			return nil, nil
		}
		return compact.Rule(address - text.Addr)
	})
}

func (t *Table) openExidx() {
	if t.binary == nil {
		return
	}
	if entries, address := t.part(elf.PT_ARM_EXIDX, ".ARM.exidx"); len(entries) > 0 {
		index := &ehabi.Index{Entries: entries, Address: address, Loaded: t.loaded}
		t.tables, t.exidx = append(t.tables, index.Rule), index
	}
}

// fromTables returns the first rule that a table has for an address.
// At a call, a rule that returns to lr must be wrong, since the call overwrites lr.
func (t *Table) fromTables(address uint64, atCall bool) *rule.Rule {
	for _, table := range t.tables {
		r, err := table(address)
		if t.report(err); r != nil && (!atCall || r.Kind == rule.Root || r.Return != rule.In(t.abi.LR)) {
			return r
		}
	}
	return nil
}
