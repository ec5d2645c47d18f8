package afdo

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// Format is a way to store a profile.
type Format string

// The formats. Each compiler accepts exactly one.
const (
	Gcov3 Format = "gcov3" // GCC 16 and later
	Gcov2 Format = "gcov2" // GCC 12 to 15
	LLVM  Format = "llvm"  // clang
)

// ParseFormat returns the format with a name, in any letter case.
func ParseFormat(name string) (Format, error) {
	for _, known := range []Format{Gcov3, Gcov2, LLVM} {
		if strings.EqualFold(name, string(known)) {
			return known, nil
		}
	}
	return "", errors.New("want gcov3 (GCC 16 and later), gcov2 (GCC 12 to 15) or llvm")
}

// FormatError says where a profile is damaged, and how.
type FormatError struct {
	Offset int    // in bytes from the start of the data
	Cause  string // for people to read
}

func (e *FormatError) Error() string {
	return fmt.Sprintf("damaged profile at byte offset %d: %s", e.Offset, e.Cause)
}

// Parse reads a profile, and reports which format its content is in. The profile keeps no reference to data.
// Data that is damaged, cut short or compressed gives a [*FormatError] and no profile. LLVM's text has
// no end marker, so a cut in it may go unnoticed.
func Parse(data []byte) (*Profile, Format, error) {
	switch {
	case len(data) == 0:
		return nil, "", &FormatError{0, "the file is empty"}
	case bytes.HasPrefix(data, []byte(gcovMagic)):
		return parseGcov(data)
	case bytes.HasPrefix(data, []byte("\x1f\x8b")), bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		return nil, "", &FormatError{0, "it is compressed, which compilers cannot read either; decompress it first"}
	case looksLikeLLVM(data):
		profile, err := parseLLVM(data)
		return profile, LLVM, err
	default:
		return nil, "", &FormatError{0, "it begins neither as GCC's AutoFDO files do nor as LLVM's text profiles do"}
	}
}

// Write writes the profile in a format, and leaves p as it is. Equal profiles give equal bytes.
//
// What is written is adapted so that the format's compilers lose no counts, and may thus read back differently:
//   - In Gcov2 and LLVM, functions of one name are added up, clones included.
//   - In Gcov3, functions of one name in several files get .lto_priv.N suffixes, and files
//     of one base name share an entry. Where several callees are inlined at one
//     location, the hottest stays inlined and the others become call targets.
//
// Check [Profile.Empty] first: an empty profile is valid, and makes a program slower.
func (p *Profile) Write(w io.Writer, format Format) error {
	known, err := ParseFormat(string(format))
	if err != nil {
		return fmt.Errorf("format %q: %w", format, err)
	}
	_, err = w.Write(p.encode(known))
	return err
}

func (p *Profile) encode(format Format) []byte {
	if format == LLVM {
		return merger{rename: nameAlone, combine: saturate.AddUnsigned}.profile(&Profile{}, p).encodeLLVM()
	}
	sorted := p.sortedFor(format)
	if format == Gcov3 {
		sorted.keepOneCalleePerLocation()
	}
	return sorted.encodeGcov(format)
}
