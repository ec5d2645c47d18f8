package convert

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
)

// Format is a kind of profile.
type Format string

// The formats that this package reads.
const (
	FormatPprof  Format = "pprof"
	FormatFolded Format = "folded"
	FormatOTLP   Format = "otlp"
	FormatJFR    Format = "jfr"
	// FormatInject is the text of simpleperf inject.
	FormatInject Format = "simpleperf inject"
	// FormatJemalloc is read like a legacy pprof, and [Sniff] calls it one.
	FormatJemalloc Format = "jemalloc"
)

// headBytes is how much of a text tells its format.
const headBytes = 64 << 10

var (
	legacyText = regexp.MustCompile(`^\s*(heap profile: *\d+:|\S+ profile: total \d+\s*\n|--- (heapz|threadz|contentionz|contention:|mutex:))`)
	otlpJSON   = regexp.MustCompile(`^\s*\{\s*"(resourceProfiles|resource_profiles|dictionary)"\s*:\s*[\[{]`)
	// A legacy CPU profile begins with the words 0 and 3, of either size and byte order.
	legacyCPU = regexp.MustCompile(`^(\x00{4}|\x00{7}|\x00{8}|\x00{15})\x03\x00{3}`)
)

// Sniff tells the format of data, which is the start of a file unless whole is set.
// It returns "" for any other.
func Sniff(data []byte, whole bool) Format {
	head := data[:min(len(data), headBytes)]
	switch {
	case IsJFR(data):
		return FormatJFR
	case len(data) == 0, Foreign(head) != nil:
		return ""
	case legacyCPU.Match(head[:min(len(head), 32)]):
		return FormatPprof
	case !isText(head):
		return sniffProtobuf(data, whole)
	}
	text := lines(head)
	switch {
	case legacyText.MatchString(text), jemallocStart.MatchString(text):
		return FormatPprof
	case injectStart.MatchString(text):
		return FormatInject
	case otlpJSON.MatchString(text):
		return FormatOTLP
	}
	// The first stack may be longer than the head.
	unended := text[strings.LastIndexByte(text, '\n')+1:]
	s := surveyFolded(text)
	if s.looksFolded() || len(data) >= headBytes && len(unended) > headBytes/2 && s.strays <= maxStrayLines && strings.Count(unended, ";") > 16 {
		return FormatFolded
	}
	return ""
}

// isText reports whether a file begins without the control characters that any protobuf has.
func isText(data []byte) bool {
	return !strings.ContainsFunc(lines(data[:min(len(data), 4096)]), func(r rune) bool { return r < '\t' || r > '\r' && r < 0x1b })
}

// sniffProtobuf tells pprof from OTLP by their top-level fields. Only pprof has
// a string table there, and OTLP has nothing but fields 1 and 2.
func sniffProtobuf(data []byte, whole bool) Format {
	const sampleType, sample, stringTable, periodType, comment, lastField = 1, 2, 6, 11, 13, 15
	fits, fields := true, 0
	var seen uint64
	var first []byte
	rest := protoscan.Each(data, func(f protoscan.Field) {
		if fields++; f.Number > lastField {
			return
		}
		hasLength := f.Number <= stringTable || f.Number == periodType
		fits = fits && (f.Number == comment || hasLength == (f.Type == protowire.BytesType))
		if f.Number == sampleType && first == nil {
			first = f.Bytes
		}
		seen |= 1 << f.Number
	})
	if tag, size := protowire.ConsumeVarint(rest[min(len(rest), 1):]); fields == 0 && size > 0 && rest[0] == 0x0a && tag > 0 && !whole {
		first, seen = rest[1+size:], 1<<sampleType|1<<sample // One resource fills the head.
	}
	// pprof's sample type begins with a number, and OTLP's resource with a message.
	nested := len(first) > 0 && protowire.Type(first[0]&7) == protowire.BytesType && first[0]>>3 <= 2
	switch {
	case !fits:
		return ""
	case nested && (seen == 1<<sampleType|1<<sample || seen == 1<<sampleType && len(rest) > 0 && rest[0] == sample<<3|2):
		return FormatOTLP
	case !nested && (seen&(1<<stringTable) != 0 && fields > 2 || len(rest) > 0 && fields >= 4 && seen > 1):
		return FormatPprof
	}
	return ""
}

// foreignFormat is a kind of file that people mistake for an input.
type foreignFormat struct {
	pattern      *regexp.Regexp
	what, advice string
}

// simpleperf's branch list begins with its magic, which in the older form is a protobuf field.
const (
	branchListMagic  = "simpleperf:EtmBranchList"
	branchList       = "a branch list of simpleperf"
	decodeBranchList = `decode it with "simpleperf inject -i FILE -o NEW", and give NEW`
)

// foreignMagic holds those that are told by their first bytes.
var foreignMagic = []struct {
	at                  int
	magic, what, advice string
}{
	{0, "\x7fELF", "an ELF binary or core file", "give binaries with --symbols, and a capture as the input"},
	{0, "2ELIFREP", "a perf.data from a big-endian machine", "only little-endian captures are read; fold it with perf script and stackcollapse-perf.pl"},
	{0, "PERFFILE", "a perf.data of Linux 3.3 or older in the first format", "rewrite it with perf inject -i FILE -o NEW"},
	{0, "SIMPLEPERF", "a report of simpleperf", "give the perf.data that it was made from"},
	{0, branchListMagic, branchList, decodeBranchList},
	{2, branchListMagic, branchList, decodeBranchList},
	{0, "DTiJ", "a jitdump", "merge it into its capture with perf inject --jit"},
	{0, "gmon\x01", "gprof's gmon.out", "record with perf record -e cpu-clock -g instead"},
	{0, "adcg", "a GCC profile", "list an AutoFDO file with fleetprof afdo dump"},
	{0, "PAR1", "a Parquet file", "read a store with fleetprof query or fleetprof sql"},
	{0, "\x08\x01\x12\x10", "a fleetprof batch", "publish it instead of reading it as a file"},
	{0, "\xfd7zXZ\x00", "compressed with xz", "unpack it first, or pipe it in: xz -dc FILE | fleetprof ... -"},
	{4, "1AY&SY", "compressed with bzip2", "unpack it first, or pipe it in: bzip2 -dc FILE | fleetprof ... -"},
	{0, "\x04\x22\x4d\x18", "compressed with LZ4", "unpack it first, or pipe it in: lz4 -dc FILE | fleetprof ... -"},
	{0, "\x1f\x8b", "compressed too many times over", "unpack it first"},
	{0, "PK\x03\x04", "a ZIP archive", "unpack it and give the folder"},
	{257, "ustar\x00", "a tar archive", "unpack it and give the folder"},
	{257, "ustar  \x00", "a tar archive", "unpack it and give the folder"},
	{0, "version https://git-lfs", "a Git LFS pointer", "fetch the file with git lfs pull"},
}

var foreignText = []foreignFormat{
	{regexp.MustCompile(`^go 1\.\d+ trace\x00`), "a Go execution trace", "give a profile from runtime/pprof instead"},
	{regexp.MustCompile(`^(# callgrind format|version: 1\ncreator: |events: \w)`), "a Callgrind profile", "record with perf record -e cpu-clock -g instead"},
	{regexp.MustCompile(`^(#.*\n)*(# Samples: |# Overhead )`), "the output of perf report", "give the perf.data itself"},
	{regexp.MustCompile(`^(#.*\n)*.*\d+(/\d+)?\s+(\[\d+\]\s+)?\d+\.\d{6,9}: `), "the output of perf script", "give the perf.data itself, or fold this with stackcollapse-perf.pl"},
	{regexp.MustCompile(`^[0-9a-f]{8,16} [A-Za-z] \S+\s`), "a list of kernel symbols", "give it with --kallsyms"},
	{regexp.MustCompile(`^(//.*\n)*(F [0-9a-f]+ [0-9a-f]+ \d+\n|B [0-9a-f]+ [0-9a-f]+ \d+ \d+\n){2}`), "a profile for BOLT", "give what it was made from, or run simpleperf inject without --output bolt"},
	{regexp.MustCompile(`^goroutine \d+ \[`), "a dump of goroutines", "fetch the profile without debug=2"},
	{regexp.MustCompile(`^\s*\{.*speedscope`), "a speedscope file", "export pprof or folded text from the profiler instead"},
	{regexp.MustCompile(`^\s*\{\s*"nodes"\s*:`), "a V8 CPU profile", "export pprof or folded text from the profiler instead"},
	{regexp.MustCompile(`^\s*\{\s*"(traceEvents|meta)"\s*:`), "a Chrome trace or a Firefox profile", "export pprof or folded text from the profiler instead"},
	{regexp.MustCompile(`^\s*\{\s*"resource(Spans|Metrics|Logs)"`), "OTLP of another signal", "only profiles are read"},
	{regexp.MustCompile(`(?i)^\s*<(\?xml|!doctype|html|svg)`), "a web page or a picture", "give the capture or profile that it was made from"},
}

// Foreign returns an error that names a file of a known other kind, or nil.
func Foreign(head []byte) error {
	for _, f := range foreignMagic {
		if len(head) > f.at && bytes.HasPrefix(head[f.at:], []byte(f.magic)) {
			return fmt.Errorf("this is %s; %s", f.what, f.advice)
		}
	}
	text := lines(head[:min(len(head), 2048)])
	for _, f := range foreignText {
		if f.pattern.MatchString(text) {
			return fmt.Errorf("this is %s; %s", f.what, f.advice)
		}
	}
	return nil
}

func unrecognized(data []byte) error {
	if err := Foreign(data); err != nil {
		return err
	}
	return errors.New("this is no capture or profile that fleetprof reads; give a perf.data from perf or simpleperf, a pprof, OTLP profiles, a JFR recording, a jemalloc heap dump, the text of simpleperf inject, or folded stacks")
}
