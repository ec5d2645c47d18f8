package derive

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// family is a group of compilers that number and encode discriminators alike.
type family int

const (
	otherCompiler family = iota
	gcc12                // and earlier: it ignores discriminators in a profile
	gcc13                // to 15
	gcc16                // and later
	llvm
	llvmFlowSensitive // with -enable-fs-discriminator
	families
)

var gccVersion = regexp.MustCompile(`^GNU \S+ (\d+)\.`)

// familyOf reads a DW_AT_producer.
func familyOf(producer string) family {
	if strings.Contains(producer, "clang") || strings.Contains(producer, "LLVM") {
		return llvm
	}
	match := gccVersion.FindStringSubmatch(producer)
	if match == nil {
		return otherCompiler
	}
	switch major, _ := strconv.Atoi(match[1]); {
	case major <= 12:
		return gcc12
	case major <= 15:
		return gcc13
	default:
		return gcc16
	}
}

// profileOf reads from a DW_AT_producer whether the code was optimized with a sampled profile, and the path of that.
// GCC records its flags there unless it is told not to, and clang with -grecord-command-line.
func profileOf(producer string) (path string, optimized bool) {
	for flag := range strings.SplitSeq(producer, " -") {
		if name, value, _ := strings.Cut(flag, "="); name == "fauto-profile" || name == "fprofile-sample-use" {
			path, optimized = cmp.Or(value, path, "fbdata.afdo"), true
		}
	}
	return path, optimized
}

func isOptimized(producer string) bool {
	_, optimized := profileOf(producer)
	return optimized
}

// format returns the format that the family reads.
func (f family) format() afdo.Format {
	switch f {
	case gcc12, gcc13:
		return afdo.Gcov2
	case llvm, llvmFlowSensitive:
		return afdo.LLVM
	default:
		return afdo.Gcov3
	}
}

// keepsDiscriminators reports whether the family's discriminators mean anything to the readers of a format.
// Where they do not, a profile by whole lines loses less.
func (f family) keepsDiscriminators(format afdo.Format) bool {
	return format == afdo.Gcov3 || format == f.format() && f != gcc12
}

// discriminator is what a compiler packs into DWARF's one number.
type discriminator struct {
	base         uint16 // tells the blocks and calls of one line apart; all that a profile may hold
	multiplicity uint64 // how many source iterations one run of the instruction stands for
	copy         uint32 // tells apart the copies that unrolling and versioning made
}

func (f family) decode(packed uint32) discriminator {
	switch f {
	case gcc16:
		return discriminator{uint16(packed & 0xff), uint64(max(packed>>8&0x7f, 1)), packed >> 15 & 0x7ff}
	case llvm:
		base, rest := llvmField(packed)
		multiplicity, rest := llvmField(rest)
		copyID, _ := llvmField(rest)
		return discriminator{uint16(base), uint64(max(multiplicity, 1)), copyID}
	case llvmFlowSensitive: // Each late pass numbers the copies that it finds, in bits of its own above the base.
		return discriminator{uint16(packed & 0xff), 1, packed >> 8}
	default:
		return discriminator{uint16(packed), 1, packed >> 16}
	}
}

// llvmField takes the lowest field off an LLVM discriminator. A set lowest bit stands for 0.
// Otherwise five bits of value follow, then a bit that says whether seven more do.
func llvmField(packed uint32) (value, rest uint32) {
	switch {
	case packed&1 != 0:
		return 0, packed >> 1
	case packed&0x40 != 0:
		return packed>>1&0x1f | packed>>2&0xfe0, packed >> 14
	default:
		return packed >> 1 & 0x1f, packed >> 7
	}
}
