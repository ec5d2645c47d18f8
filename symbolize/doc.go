// Package symbolize owns the naming of code: a build ID and addresses in, frames out.
//
// A [Symbolizer] finds the files of a build ID in folders, on this host, in the symbol store
// and on debuginfod servers, and returns them as a [Module]. On first need a module turns its
// DWARF, Go and ELF symbol tables into one flat index, which is cached on disk and mapped.
// [Add], [List] and [Held] keep the symbol store.
//
// Absent and damaged are kept apart. A build ID with no file gives [ErrNotFound]. A damaged
// file loses only the names that no other file has, and is listed in [Module.Problems].
package symbolize

import (
	"errors"

	"github.com/fleetprof/fleetprof/internal/elfimage"
)

// Address is a link-time address, as symbol tables and DWARF use.
type Address = elfimage.Address

// FileOffset counts bytes from the start of the ELF file that a process mapped.
type FileOffset = elfimage.FileOffset

var (
	// ErrNotFound means that no file has the build ID. Any other error of a search is transient, so try again.
	ErrNotFound = errors.New("no symbol file")
	// ErrRejected means that a file is not what it was said to be. Offering it again will not help.
	ErrRejected = errors.New("not stored")
	// ErrUnnamed means that a binary's files were found, but name no code at an address.
	ErrUnnamed = errors.New("no function at this address")
)

// Frame is one function at an address. Its strings are valid UTF-8, and outlive the module.
type Frame struct {
	// Function is the name for people: demangled, with no parameters and no suffix such as ".cold".
	Function string
	// SystemName is the linkage name, with no such suffix. An inlined function that has none gives its plain name.
	SystemName string
	// File, Line and Discriminator are the place in the source. In an outer frame, that is the call site.
	File                string
	Line, Discriminator uint32
	// DeclFile and StartLine are where the function is defined.
	DeclFile  string
	StartLine uint32
}
