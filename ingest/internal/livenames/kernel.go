// Package livenames owns the names that only the running host knows, the
// kernel's and its JITs', and puts those that a batch needs into it.
//
// It exists beside symtab because an agent has a few megabytes for all of
// them: names stay compressed, or in their file, until a sample needs one.
package livenames

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/flate"
)

const (
	blockNames = 64
	// maxFunctionBytes ends a symbol that no other follows closely.
	maxFunctionBytes = 256 << 10
	// maxGapBytes parts two stretches of code of one owner.
	maxGapBytes = 4 << 20
	// An entry's lower half is its rank among aliases, and then its number.
	numberBits = 24
	numberMask = 1<<numberBits - 1
)

// Kernel holds the functions of the running kernel in about 20 bytes each.
type Kernel struct {
	// entries holds, for each upper half of an address, the lower halves joined to their symbols, in rising order.
	entries map[uint64][]uint64
	// blocks holds the names by number, as compressed lines.
	blocks [][]byte
	owners []ownerRun

	unpacker io.ReadCloser
	plain    bytes.Buffer
}

// ownerRun says that the symbols from some number on are a module's, or with no name the kernel's own.
type ownerRun struct {
	first uint32
	name  string
}

// Region is a stretch of code. Module is empty for the kernel itself.
type Region struct {
	Start, Limit uint64
	Module       string
}

// ReadKernel reads /proc/kallsyms. If its addresses are hidden, the result has no regions.
func ReadKernel(r io.Reader) (*Kernel, error) {
	k, lines := &Kernel{entries: map[uint64][]uint64{}, unpacker: flate.NewReader(nil)}, bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), 1<<20)
	var names []byte
	var packed bytes.Buffer
	packer, _ := flate.NewWriter(nil, flate.BestSpeed) // The level is valid.
	seal := func() {
		packed.Reset()
		packer.Reset(&packed)
		_, _ = packer.Write(names) // A buffer takes everything.
		packer.Close()
		k.blocks, names = append(k.blocks, bytes.Clone(packed.Bytes())), names[:0]
	}
	for number := uint32(0); number <= numberMask && lines.Scan(); {
		address, rank, name, module := parseFunction(lines.Bytes())
		if address == 0 {
			continue
		}
		if len(k.owners) == 0 || k.owners[len(k.owners)-1].name != string(module) {
			k.owners = append(k.owners, ownerRun{number, string(module)})
		}
		upper := address >> 32
		k.entries[upper] = append(k.entries[upper], address<<32|uint64(rank)<<numberBits|uint64(number^numberMask))
		names = append(append(names, name...), '\n')
		if number++; number%blockNames == 0 {
			seal()
		}
	}
	seal()
	for upper, entries := range k.entries {
		slices.Sort(entries)
		k.entries[upper] = slices.CompactFunc(entries, func(a, b uint64) bool { return a>>32 == b>>32 })
	}
	return k, lines.Err()
}

// parseFunction reads "ADDRESS TYPE NAME\t[MODULE]", and gives address 0 for all but a function.
// Aliases rank as in perf: strong before weak, global before local, then few leading underscores.
func parseFunction(line []byte) (address uint64, rank uint8, name, module []byte) {
	digits, rest, _ := bytes.Cut(line, []byte{' '})
	if len(rest) < 3 {
		return 0, 0, nil, nil
	}
	kind := strings.IndexByte("TtWw", rest[0])
	name, module, _ = bytes.Cut(rest[2:], []byte{'\t'})
	address, err := strconv.ParseUint(string(digits), 16, 64)
	// ARM's mapping symbols and the padding before each x86 function would only take room.
	if err != nil || kind < 0 || len(name) == 0 || name[0] == '$' || bytes.HasPrefix(name, []byte("__pfx_")) {
		return 0, 0, nil, nil
	}
	underscores := len(name) - len(bytes.TrimLeft(name, "_"))
	return address, uint8(kind<<4 + min(underscores, 15)), name, bytes.Trim(module, "[]")
}

func numberOf(entry uint64) uint32 { return uint32(entry)&numberMask ^ numberMask }

// span returns the addresses of entry i, which ends where the next starts.
func span(upper uint64, entries []uint64, i int) (start, limit uint64) {
	start = upper<<32 | entries[i]>>32
	size := min(maxFunctionBytes, ^start)
	if i+1 < len(entries) {
		size = min(size, entries[i+1]>>32-entries[i]>>32)
	}
	return start, start + size
}

// Regions returns where the kernel and each of its modules have code, in rising order.
func (k *Kernel) Regions() (regions []Region) {
	for _, upper := range slices.Sorted(maps.Keys(k.entries)) {
		for i, entry := range k.entries[upper] {
			run, exact := slices.BinarySearchFunc(k.owners, numberOf(entry), func(run ownerRun, number uint32) int { return cmp.Compare(run.first, number) })
			if !exact {
				run--
			}
			start, limit := span(upper, k.entries[upper], i)
			if n := len(regions) - 1; n >= 0 && regions[n].Module == k.owners[run].name && start-regions[n].Limit < maxGapBytes {
				regions[n].Limit = limit
			} else {
				regions = append(regions, Region{start, limit, k.owners[run].name})
			}
		}
	}
	return regions
}

// unpack returns the names of a block, which last until the next call. It cannot fail, since we packed it.
func (k *Kernel) unpack(block int) [][]byte {
	_ = k.unpacker.(flate.Resetter).Reset(bytes.NewReader(k.blocks[block]), nil)
	k.plain.Reset()
	_, _ = k.plain.ReadFrom(k.unpacker)
	return bytes.Split(k.plain.Bytes(), []byte{'\n'})
}

// Symbols implements [Source].
func (k *Kernel) Symbols(addresses []uint64) (symbols []Symbol) {
	var names [][]byte
	unpacked := -1
	for _, address := range addresses {
		upper := address >> 32
		entries := k.entries[upper]
		i, _ := slices.BinarySearch(entries, address<<32|(1<<32-1))
		if i == 0 {
			continue
		}
		start, limit := span(upper, entries, i-1)
		if address >= limit || len(symbols) > 0 && symbols[len(symbols)-1].Start == start {
			continue
		}
		number := int(numberOf(entries[i-1]))
		if block := number / blockNames; block != unpacked {
			names, unpacked = k.unpack(block), block
		}
		symbols = append(symbols, Symbol{start, limit, string(names[number%blockNames])})
	}
	return symbols
}
