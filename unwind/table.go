package unwind

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/internal/table/dense"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/unwind/internal/rule"
)

const (
	// A table forgets its rules when it holds this many addresses, in about 10 MiB.
	maxCachedSites = 1 << 18
	maxProblems    = 8
)

// Files are the files of one build. Each is whole, and must stay valid while
// the [Table] is in use. Any may be nil.
type Files struct {
	// Binary is the ELF file that was mapped, stripped or not.
	Binary []byte
	// Debug is its separate debug file.
	Debug []byte
	// CompactTable is its unwind_cfi_32_v2 file, as Chromium makes for 32-bit ARM.
	CompactTable []byte
}

// Table holds the unwind rules of one binary. It compiles each when a walk
// first needs it, and is safe for concurrent use.
type Table struct {
	// id is never reused, so walkers can cache by it without holding on to the table.
	id  uint64
	abi *machine.Arch
	// codeArch is set if we have the binary itself, of an architecture that we unwind.
	codeArch batch.Arch
	layout   elfimage.Layout
	sources

	mutex sync.RWMutex
	sites dense.Table[position, site]
	rules map[string]*rule.Rule
	// unsaved says that sites has some which [Table.SaveRules] has yet to give.
	unsaved  bool
	problems []error
}

var lastTableID atomic.Uint64

// Compile makes the table of one build. It reads only headers, so it is cheap
// for any size of binary. It fails if neither ELF file can be read; other
// damage costs only the damaged source, and shows in [Table.Problems].
func Compile(files Files) (*Table, error) {
	t := &Table{id: lastTableID.Add(1), rules: map[string]*rule.Rule{}}
	binary, debug := t.parse("binary", files.Binary), t.parse("debug file", files.Debug)
	main := cmp.Or(binary, debug)
	if main == nil {
		return nil, cmp.Or(errors.Join(t.problems...), errors.New("no binary and no debug file to unwind with"))
	}
	if debug != nil && debug.Machine != main.Machine {
		t.report(fmt.Errorf("the debug file is for %v, the binary for %v", debug.Machine, main.Machine))
		debug = nil
	}
	t.layout = main.Layout()
	if t.abi = abiOf(main); t.abi == nil {
		return t, nil
	}
	if err := elfimage.Guard(func() error { t.open(binary, debug, files.CompactTable); return nil }); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Table) parse(what string, data []byte) *elfimage.Image {
	if len(data) == 0 {
		return nil
	}
	image, err := elfimage.Parse(data)
	if err != nil {
		t.report(fmt.Errorf("%s: %w", what, err))
	}
	return image
}

// Problems returns the first few kinds of damage found so far. Since rules are
// compiled on demand, the list can grow with each walk.
func (t *Table) Problems() []error {
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	return slices.Clone(t.problems)
}

func (t *Table) report(problem error) {
	if problem == nil {
		return
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if len(t.problems) < maxProblems && !slices.ContainsFunc(t.problems, func(p error) bool { return p.Error() == problem.Error() }) {
		t.problems = append(t.problems, problem)
	}
}

// position is a file offset, shifted left by one. Bit 0 is set for an exact pc,
// and clear for a return address, which keeps its Thumb bit.
type position uint64

func positionOf(offset uint64, exact bool) position {
	if exact {
		return position(offset<<1 | 1)
	}
	return position(offset << 1)
}

// site is all that a walk needs to know of one position. [site.facts] lists its flags.
type site struct {
	rule *rule.Rule
	// The code shows that no call returns here.
	noCall bool
	// The return address is the start of a trampoline, so it is not stepped back.
	trampoline bool
	// On arm64: lr holds the return address, and no frame record does yet.
	returnOnlyInLR bool
	// A Go function has made room for its frame record, and has yet to link it.
	inGoPrologue bool
	// The C library has called main, or a thread's function. Only its own start-up code lies beyond.
	runsThread bool
	// On 32-bit ARM: the return address is one that makecontext has put in lr. No call or frame stands behind it.
	endsAtCallee bool
	// On 32-bit ARM: the call is one of swapcontext.
	callsSwapcontext bool
}

func (t *Table) site(at position) (found site) {
	t.mutex.RLock()
	place, known := t.sites.Find(uint64(at), at)
	if known {
		found = t.sites.Values[place]
	}
	if t.mutex.RUnlock(); known {
		return found
	}
	t.report(elfimage.Guard(func() error { found = t.compile(uint64(at>>1), at&1 != 0); return nil }))

	t.mutex.Lock()
	defer t.mutex.Unlock()
	if len(t.sites.Keys) >= maxCachedSites {
		t.sites.Reset()
		clear(t.rules)
	}
	found.rule, t.unsaved = t.share(found.rule), t.unsaved || len(t.sites.Keys) < maxSavedSites
	place, _ = t.sites.Place(uint64(at), at)
	t.sites.Values[place] = found
	return found
}

// share makes equal rules one, so that the few that a program has stay in the processor's cache.
func (t *Table) share(r *rule.Rule) *rule.Rule {
	var buffer [128]byte
	key := r.AppendKey(buffer[:0])
	if shared, known := t.rules[string(key)]; known {
		return shared
	}
	t.rules[string(key)] = r
	return r
}

// Bytes estimates the memory of the rules that the table has so far.
func (t *Table) Bytes() int64 {
	const bytesPerSite, bytesPerRule = 40, 512
	t.mutex.RLock()
	defer t.mutex.RUnlock()
	return int64(bytesPerSite*cap(t.sites.Keys) + bytesPerRule*len(t.rules))
}
