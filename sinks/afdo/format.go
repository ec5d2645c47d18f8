package afdo

import (
	"bytes"
	"errors"
	"fmt"
)

// Format is a way to store a profile. It can be the value of a flag.
type Format string

// The formats. Each compiler accepts exactly one.
const (
	Gcov3 Format = "gcov3" // GCC 16 and later
	Gcov2 Format = "gcov2" // GCC 12 to 15
	LLVM  Format = "llvm"  // clang
)

func (f Format) String() string { return string(f) }

// Type names the kind of value in a command's help.
func (Format) Type() string { return "format" }

// Set parses the name of a format.
func (f *Format) Set(name string) error {
	for _, known := range []Format{Gcov3, Gcov2, LLVM} {
		if bytes.EqualFold([]byte(name), []byte(known)) {
			*f = known
			return nil
		}
	}
	return errors.New("want gcov3 (GCC 16 and later), gcov2 (GCC 12 to 15) or llvm")
}

// FormatError says where a profile is damaged, and how.
type FormatError struct {
	Offset int
	Cause  string
}

func (e *FormatError) Error() string {
	return fmt.Sprintf("damaged profile at byte offset %d: %s", e.Offset, e.Cause)
}

// Parse reads a profile in any format, told by its content. It returns only what it has checked in full.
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

// Encode returns the profile in a format. Equal profiles give equal bytes.
// Symbols are first made into ones that the format's compilers tell apart: see [Profile.namedFor].
func (p *Profile) Encode(format Format) []byte {
	switch named := p.namedFor(format); format {
	case LLVM:
		return named.encodeLLVM()
	case Gcov3:
		return named.withoutRivals().encodeGcov(format)
	default:
		return named.encodeGcov(format)
	}
}
