package symtab

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
)

// maxKernelFunctionBytes ends a symbol that no other follows closely.
const maxKernelFunctionBytes = 256 << 10

// Errors of ReadKallsyms.
var (
	ErrNotKallsyms = errors.New("it has no lines of the form ADDRESS TYPE NAME; give a copy of /proc/kallsyms or a System.map")
	ErrHidden      = errors.New("all its addresses are zero; copy /proc/kallsyms as root, or set the sysctl kernel.kptr_restrict to 0")
)

// Kallsyms holds the functions of a kernel and of its modules.
type Kallsyms struct {
	// tables has the kernel itself under "".
	tables  map[string]*Table
	anchors map[string]uint64
}

// ReadKallsyms reads text in the form of /proc/kallsyms.
func ReadKallsyms(r io.Reader) (*Kallsyms, error) {
	k := &Kallsyms{tables: map[string]*Table{}, anchors: map[string]uint64{}}
	lines, problem := bufio.NewScanner(r), ErrNotKallsyms
	lines.Buffer(make([]byte, 64<<10), maxLineBytes)
	lines.Split(anyLineEnd)
	for lines.Scan() {
		digits, rest := field(lines.Bytes())
		kind, rest := field(rest)
		name, rest := field(rest)
		module, _ := field(rest)
		address, err := strconv.ParseUint(string(digits), 16, 64)
		if err != nil || len(kind) != 1 || len(name) == 0 {
			continue
		}
		if problem = ErrHidden; address != 0 {
			k.add(address, kind[0], name, bytes.Trim(module, "[]"))
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(k.tables) == 0 {
		return nil, problem
	}
	for _, table := range k.tables {
		table.sealKernel()
	}
	return k, nil
}

func (k *Kallsyms) add(address uint64, kind byte, name, module []byte) {
	if len(module) == 0 && (string(name) == "_text" || string(name) == "_stext") {
		k.anchors[string(name)] = address
	}
	// ARM's mapping symbols, such as $x, are no functions.
	if strings.IndexByte("tTwW", kind) < 0 || name[0] == '$' {
		return
	}
	table := k.tables[string(module)]
	if table == nil {
		table = new(Table)
		k.tables[string(module)] = table
	}
	// Until sealKernel, a symbol's size holds its rank among aliases: as in perf,
	// strong before weak, global before local, then few leading underscores.
	underscores := len(name) - len(bytes.TrimLeft(name, "_"))
	table.Add(address, uint64(1+strings.IndexByte("TtWw", kind)<<8+min(underscores, 255)), name)
}

// sealKernel keeps one name for each address, and ends each symbol where the next starts.
func (t *Table) sealKernel() {
	slices.SortFunc(t.symbols, func(a, b symbol) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(b.name, a.name))
	})
	t.symbols = slices.Clone(slices.CompactFunc(t.symbols, func(a, b symbol) bool { return a.start == b.start }))
	t.names = bytes.Clone(t.names)
	for i := range t.symbols {
		next := ^uint64(0)
		if i+1 < len(t.symbols) {
			next = t.symbols[i+1].start
		}
		t.symbols[i].size = uint32(min(next-t.symbols[i].start, maxKernelFunctionBytes))
	}
}

// Kernel returns the names of a kernel whose offsets count from the symbol
// anchor. They hold for any boot, wherever it placed the kernel. If anchor is
// not listed, the list is taken to be of the boot in which offset 0 was at base.
func (k *Kallsyms) Kernel(anchor string, base uint64) Names {
	return Names{k.tables[""], cmp.Or(k.anchors[anchor], base)}
}

// Module returns the names of a module that was loaded from start up to limit.
// name is its path, or its name in brackets.
func (k *Kallsyms) Module(name string, start, limit uint64) Names {
	name, _, _ = strings.Cut(strings.Trim(path.Base(name), "[]"), ".ko")
	table := k.tables[strings.ReplaceAll(name, "-", "_")]
	if name == "" || table == nil || table.Len() == 0 {
		return Names{}
	}
	if first := table.symbols[0].start; first < start || first >= limit {
		start = first &^ 0xfff // Another boot: a module's code starts on a page.
	}
	return Names{table, start}
}

// field cuts the first run of bytes that are not blank from a line.
func field(line []byte) (first, rest []byte) {
	start := 0
	for start < len(line) && line[start] <= ' ' {
		start++
	}
	end := start
	for end < len(line) && line[end] > ' ' {
		end++
	}
	return line[start:end], line[end:]
}
