package afdo

import (
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/fleetprof/fleetprof/internal/autofdo/clones"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// ltoPrivSuffix matches the suffix that tells static functions of one name apart.
var ltoPrivSuffix = regexp.MustCompile(`^(.+?)(\.lto_priv\.\d+)+$`)

// namedFor returns the profile under symbols that the readers of a format can tell apart.
// Version 2 and LLVM know a function by its name alone.
func (p *Profile) namedFor(format Format) *Profile {
	symbols := p.symbols()
	names := make(map[Symbol]Symbol, len(symbols))
	if format == Gcov3 {
		p.nameForGCC16(names, symbols)
	} else {
		for _, symbol := range symbols {
			names[symbol] = Symbol{Name: clones.SourceName(symbol.Name)}
		}
	}
	for from, to := range names {
		if from != to {
			return merger{rename: func(symbol Symbol) Symbol { return names[symbol] }, combine: saturate.AddUnsigned}.profile(&Profile{}, p)
		}
	}
	return p
}

// nameForGCC16 avoids two ways in which GCC silently loses counts. It compares files by
// base name and keeps only one entry of each, so paths that share a base name become that name.
// It keys functions by name, so those that share a name get .lto_priv.N suffixes, which it strips again.
// That fails for the plain names of inlined C++, such as operator(), which therefore do without a file.
func (p *Profile) nameForGCC16(names map[Symbol]Symbol, symbols []Symbol) {
	entryOf := map[string]string{}
	for _, symbol := range symbols {
		base := baseName(symbol.File)
		if other, seen := entryOf[base]; seen && other != symbol.File {
			entryOf[base] = base
		} else {
			entryOf[base] = symbol.File
		}
	}
	filesOf := map[string][]string{} // the files that define each name
	standalone := map[string]bool{}
	for _, symbol := range symbols {
		named := Symbol{ltoPrivSuffix.ReplaceAllString(symbol.Name, "$1"), entryOf[baseName(symbol.File)]}
		names[symbol] = named
		if p.Functions[symbol] != nil {
			standalone[named.Name] = true
		}
		if i, found := slices.BinarySearch(filesOf[named.Name], named.File); !found {
			filesOf[named.Name] = slices.Insert(filesOf[named.Name], i, named.File)
		}
	}
	for symbol, named := range names {
		switch files := filesOf[named.Name]; {
		case len(files) > 1 && !standalone[named.Name]:
			named.File = ""
		case len(files) == 2 && files[0] == "": // One function, whose file is not known everywhere.
			named.File = files[1]
		case len(files) > 1:
			named.Name += ".lto_priv." + strconv.Itoa(slices.Index(files, named.File))
		}
		names[symbol] = named
	}
}

func baseName(file string) string {
	if file == "" {
		return ""
	}
	return path.Base(file)
}
