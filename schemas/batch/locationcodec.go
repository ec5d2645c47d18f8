package batch

import (
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
)

// Named locations are nine tenths of an upload's batch, in thousands of small messages. This file writes and reads
// them without a reflective call or an allocation for each. Whatever is unusual it leaves to package proto.

// The tags of batch.proto: a field's number, and in the low three bits its wire type.
const (
	tagLocation = 9<<3 | 2

	tagBinary     = 1 << 3
	tagAddress    = 2 << 3
	tagELFAddress = 3 << 3
	tagLine       = 4<<3 | 2

	tagFunction   = 1<<3 | 2
	tagSystemName = 2<<3 | 2
	tagFile       = 3<<3 | 2
	tagLineNumber = 4 << 3
	tagStartLine  = 5 << 3
)

var deterministic = proto.MarshalOptions{Deterministic: true}

// marshal returns the bytes that package proto would, in buffer's memory, and the number of table entries.
func marshal(buffer []byte, b *Batch) (plain []byte, entries int, err error) {
	if len(b.unknownFields) > 0 || !areUsual(b.Locations) {
		plain, err = deterministic.MarshalAppend(buffer[:0], b)
		return plain, countEntries(plain), err
	}
	plain, err = deterministic.MarshalAppend(buffer[:0], &Batch{
		Version: b.Version, Producer: b.Producer, FirstOrdinal: b.FirstOrdinal, FromFile: b.FromFile, Last: b.Last,
		Series: b.Series, Binaries: b.Binaries, Spaces: b.Spaces,
	})
	if err != nil {
		return nil, 0, err
	}
	entries = countEntries(plain) + len(b.Locations)
	for _, location := range b.Locations {
		plain, entries = appendLocation(plain, location), entries+len(location.Lines)
	}
	start := len(plain)
	if plain, err = deterministic.MarshalAppend(plain, &Batch{Samples: b.Samples, RuntimeSites: b.RuntimeSites}); err != nil {
		return nil, 0, err
	}
	return plain, entries + countEntries(plain[start:]), nil
}

func areUsual(locations []*Location) bool {
	for _, location := range locations {
		if len(location.unknownFields) > 0 {
			return false
		}
		for _, line := range location.Lines {
			if line == nil || len(line.unknownFields) > 0 || !line.isUTF8() {
				return false
			}
		}
	}
	return true
}

func (l *Line) isUTF8() bool {
	return utf8.ValidString(l.Function) && utf8.ValidString(l.File) && (l.SystemName == "" || utf8.ValidString(l.SystemName))
}

func appendLocation(plain []byte, location *Location) []byte {
	size := numberSize(location.Address)
	if location.Binary != nil {
		size += 1 + protowire.SizeVarint(uint64(*location.Binary))
	}
	if location.ElfAddress {
		size += 2
	}
	for _, line := range location.Lines {
		size += 1 + protowire.SizeBytes(line.wireSize())
	}
	plain = appendField(plain, tagLocation, uint64(size))
	if location.Binary != nil {
		plain = appendField(plain, tagBinary, uint64(*location.Binary))
	}
	plain = appendNumber(plain, tagAddress, location.Address)
	if location.ElfAddress {
		plain = append(plain, tagELFAddress, 1)
	}
	for _, line := range location.Lines {
		plain = appendField(plain, tagLine, uint64(line.wireSize()))
		plain = appendText(plain, tagFunction, line.Function)
		plain = appendText(plain, tagSystemName, line.SystemName)
		plain = appendText(plain, tagFile, line.File)
		plain = appendNumber(plain, tagLineNumber, uint64(line.Line))
		plain = appendNumber(plain, tagStartLine, uint64(line.StartLine))
	}
	return plain
}

func (l *Line) wireSize() int {
	size := len(l.Function) + len(l.SystemName) + len(l.File)
	return size + numberSize(uint64(len(l.Function))) + numberSize(uint64(len(l.SystemName))) + numberSize(uint64(len(l.File))) +
		numberSize(uint64(l.Line)) + numberSize(uint64(l.StartLine))
}

// numberSize returns the bytes of a tag and a number. A zero is left out.
func numberSize(number uint64) int {
	if number == 0 {
		return 0
	}
	return 1 + protowire.SizeVarint(number)
}

// appendField appends a tag, and a number or a length.
func appendField(plain []byte, tag byte, number uint64) []byte {
	plain = append(plain, tag)
	for ; number >= 0x80; number >>= 7 {
		plain = append(plain, byte(number)|0x80)
	}
	return append(plain, byte(number))
}

func appendNumber(plain []byte, tag byte, number uint64) []byte {
	if number == 0 {
		return plain
	}
	return appendField(plain, tag, number)
}

func appendText(plain []byte, tag byte, text string) []byte {
	if text == "" {
		return plain
	}
	return append(appendField(plain, tag, uint64(len(text))), text...)
}

func tagOf(s *protoscan.Scanner) uint64 { return protowire.EncodeTag(s.Number, s.Type) }

// locationRun is where the locations of an encoded batch lie, and how many they are.
type locationRun struct{ start, end, locations, lines int }

// findLocations fails unless a batch has locations, and they lie together.
func findLocations(plain []byte) (run locationRun, ok bool) {
	var fields, location protoscan.Scanner
	fields.Reset(plain)
	for at := 0; fields.Next(); at = fields.Offset() {
		switch {
		case tagOf(&fields) != tagLocation:
			continue
		case run.locations == 0:
			run.start = at
		case run.end != at:
			return run, false
		}
		run.end, run.locations = fields.Offset(), run.locations+1
		for location.Reset(fields.Bytes); location.Next(); {
			if tagOf(&location) == tagLine {
				run.lines++
			}
		}
	}
	return run, fields.Done() && run.locations > 0
}

// unmarshalUsual returns what package proto would, or nil for a batch that is damaged, too large or unusual.
func unmarshalUsual(plain []byte) *Batch {
	run, ok := findLocations(plain)
	before, after := plain[:run.start], plain[run.end:]
	if !ok || countEntries(before)+run.locations+run.lines+countEntries(after) > MaxEntries {
		return nil
	}
	b := new(Batch)
	if proto.Unmarshal(before, b) != nil || (proto.UnmarshalOptions{Merge: true}).Unmarshal(after, b) != nil {
		return nil
	}
	if b.Locations = readLocations(plain[run.start:run.end], run); b.Locations == nil {
		return nil
	}
	return b
}

// readLocations returns nil if one is damaged or has an unknown field. All their names are parts of one string.
func readLocations(data []byte, run locationRun) []*Location {
	text, all := string(data), make([]*Location, 0, run.locations)
	locations, binaries := make([]Location, run.locations), make([]uint32, run.locations)
	lines, linePointers := make([]Line, run.lines), make([]*Line, 0, run.lines)
	var outer, fields protoscan.Scanner
	for outer.Reset(data); outer.Next(); {
		location, firstLine, start := &locations[len(all)], len(linePointers), outer.Offset()-len(outer.Bytes)
		for fields.Reset(outer.Bytes); fields.Next(); {
			switch tagOf(&fields) {
			case tagBinary:
				location.Binary = &binaries[len(all)]
				*location.Binary = uint32(fields.Varint)
			case tagAddress:
				location.Address = fields.Varint
			case tagELFAddress:
				location.ElfAddress = fields.Varint != 0
			case tagLine:
				line, end := &lines[len(linePointers)], start+fields.Offset()
				if !line.read(fields.Bytes, text[end-len(fields.Bytes):end]) {
					return nil
				}
				linePointers = append(linePointers, line)
			default:
				return nil
			}
		}
		if !fields.Done() {
			return nil
		}
		if n := len(linePointers); n > firstLine {
			location.Lines = linePointers[firstLine:n:n]
		}
		all = append(all, location)
	}
	return all
}

// read fills in a line from data, of which text is a copy.
func (l *Line) read(data []byte, text string) bool {
	var fields protoscan.Scanner
	for fields.Reset(data); fields.Next(); {
		var value string
		if fields.Type == protowire.BytesType {
			if value = text[fields.Offset()-len(fields.Bytes) : fields.Offset()]; !utf8.ValidString(value) {
				return false
			}
		}
		switch tagOf(&fields) {
		case tagFunction:
			l.Function = value
		case tagSystemName:
			l.SystemName = value
		case tagFile:
			l.File = value
		case tagLineNumber:
			l.Line = uint32(fields.Varint)
		case tagStartLine:
			l.StartLine = uint32(fields.Varint)
		default:
			return false
		}
	}
	return fields.Done()
}
