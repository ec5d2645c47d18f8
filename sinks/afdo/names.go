package afdo

import (
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/fleetprof/fleetprof/internal/autofdo/clones"
)

// ltoPrivSuffix matches the suffix that tells static functions of one name apart.
var ltoPrivSuffix = regexp.MustCompile(`^(.+?)(\.lto_priv\.\d+)+$`)

// nameAlone is how version 2 and LLVM know a function.
func nameAlone(symbol Symbol) Symbol { return Symbol{Name: clones.SourceName(symbol.Name)} }

// namesFor returns, for each of the profile's symbols, the one under which a format stores it.
func (p *Profile) namesFor(format Format, symbols []Symbol) []Symbol {
	if format == Gcov3 {
		return p.namesForGCC16(symbols)
	}
	names := make([]Symbol, len(symbols))
	for i, symbol := range symbols {
		names[i] = nameAlone(symbol)
	}
	return names
}

// namesForGCC16 avoids two ways in which GCC silently loses counts. It compares files by
// base name and keeps only one entry of each, so paths that share a base name become that name.
// It keys functions by name, so those that share a name get .lto_priv.N suffixes, which it strips again.
// That fails for the plain names of inlined C++, such as operator(), which therefore do without a file.
func (p *Profile) namesForGCC16(symbols []Symbol) (names []Symbol) {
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
		names = append(names, named)
		if p.Functions[symbol] != nil {
			standalone[named.Name] = true
		}
		if i, found := slices.BinarySearch(filesOf[named.Name], named.File); !found {
			filesOf[named.Name] = slices.Insert(filesOf[named.Name], i, named.File)
		}
	}
	for i, named := range names {
		switch files := filesOf[named.Name]; {
		case len(files) > 1 && !standalone[named.Name]:
			named.File = ""
		case len(files) == 2 && files[0] == "": // One function, whose file is not known everywhere.
			named.File = files[1]
		case len(files) > 1:
			named.Name += ".lto_priv." + strconv.Itoa(slices.Index(files, named.File))
		}
		names[i] = named
	}
	return names
}

func baseName(file string) string {
	if file == "" {
		return ""
	}
	return path.Base(file)
}
