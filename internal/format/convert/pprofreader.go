package convert

import (
	"strings"

	"github.com/google/pprof/profile"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

// The fields of profile.proto's Profile.
const (
	fieldSampleType = iota + 1
	fieldSample
	fieldMapping
	fieldLocation
	fieldFunction
	fieldStringTable
	fieldDropFrames
	fieldKeepFrames
	fieldTimeNanos
	fieldDurationNanos
	fieldPeriodType
	fieldPeriod
	fieldComment
	fieldDefaultSampleType
	fieldDocURL
)

// pprofReader reads profile.proto into a [Profile], and allocates nothing for a sample, a location or a function.
// It takes only what is plainly valid. Package profile repairs the rest, or names its fault.
type pprofReader struct {
	*Profile
	target *Target
	// unsound says that the input is left to package profile.
	unsound bool
	// err is the refusal of a charge, and charged the sum of those before.
	err     error
	charged int64

	mappings map[uint64]*profile.Mapping
	// labelBytes holds the labels of the sample in hand as they are encoded, which is the key of labelSetOf.
	labelBytes []byte
	labelSetOf map[string]int
}

// readProtobuf returns nil, and no error, for a profile that package profile must read.
func (t *Target) readProtobuf(data []byte) (*Profile, error) {
	size, ok := measurePprof(data)
	if !ok || size.counts[fieldSampleType] > maxSampleTypes || t.checkEntries(size.entries) != nil {
		return nil, nil
	}
	r := &pprofReader{Profile: newProfile(new(profile.Profile)), target: t}
	for _, step := range []func(){
		func() { r.charge(size.tableMemory()) },
		func() { r.readHeader(data, size) },
		r.readMappings, r.readFunctions, r.readLocations, r.readSamples,
		func() { r.charge(r.conversionMemory() + buildingMemory(data)) },
	} {
		if step(); r.unsound || r.err != nil {
			r.release()
			budget.Refund(t.context(), r.charged)
			return nil, r.err
		}
	}
	return r.Profile, nil
}

// pprofSize is what a profile's top level tells of its size.
type pprofSize struct {
	entries int
	// counts and bytes are by field.
	counts, bytes [fieldDocURL + 1]int
}

func measurePprof(data []byte) (size pprofSize, ok bool) {
	var fields protoscan.Scanner
	for fields.Reset(data); fields.Next(); size.entries++ {
		if fields.Number > fieldDocURL {
			continue
		}
		if size.counts[fields.Number]++; fields.Type == protowire.BytesType {
			size.bytes[fields.Number] += len(fields.Bytes)
		}
	}
	return size, fields.Done()
}

// maxLines bounds the lines of all locations. One that names a function takes four bytes.
func (s *pprofSize) maxLines() int { return s.bytes[fieldLocation] / 4 }

func (r *pprofReader) charge(bytes int64) {
	if r.err = r.target.charge(bytes); r.err == nil {
		r.charged += bytes
	}
}

func (r *pprofReader) require(condition bool) {
	if !condition {
		r.unsound = true
	}
}

// skip passes over an unknown field, unless it is a group, which package profile refuses.
func (r *pprofReader) skip(field *protoscan.Scanner) {
	r.require(field.Type != protowire.StartGroupType)
}

// numbers reads a message whose known fields are all numbers. into has a place for each, by its field's number.
func (r *pprofReader) numbers(message []byte, into []uint64) {
	var fields protoscan.Scanner
	for fields.Reset(message); fields.Next(); {
		if int(fields.Number) < len(into) {
			into[fields.Number] = r.number(&fields)
		} else {
			r.skip(&fields)
		}
	}
	r.require(fields.Done())
}

func (r *pprofReader) number(field *protoscan.Scanner) uint64 {
	r.require(field.Type == protowire.VarintType)
	return field.Varint
}

func (r *pprofReader) message(field *protoscan.Scanner) []byte {
	if field.Type != protowire.BytesType {
		r.unsound = true
		return nil
	}
	return field.Bytes
}

// appendRepeated appends the numbers of a repeated field, packed or not.
func appendRepeated[T int64 | uint64](r *pprofReader, list []T, field *protoscan.Scanner) []T {
	if field.Type != protowire.BytesType {
		return append(list, T(r.number(field)))
	}
	for packed := field.Bytes; len(packed) > 0; {
		number, size := protowire.ConsumeVarint(packed)
		if size < 0 {
			r.unsound = true
			break
		}
		list, packed = append(list, T(number)), packed[size:]
	}
	return list
}

// text returns an entry of the string table.
func (r *pprofReader) text(index uint64) string {
	if index >= uint64(len(r.strings)) {
		r.unsound = true
		return ""
	}
	return r.strings[index]
}

// readHeader sorts the messages by their kind, since they may come in any order, and reads all else.
func (r *pprofReader) readHeader(data []byte, size pprofSize) {
	for field := range r.messages {
		reserve(&r.messages[field], size.counts[field])
	}
	reserve(&r.lines, size.maxLines())
	reserve(&r.stacks, size.bytes[fieldSample])
	reserve(&r.values, min(size.bytes[fieldSample], size.counts[fieldSample]*size.counts[fieldSampleType]))
	var numbers [fieldDocURL + 1]uint64
	var periodType [3]uint64
	comments := make([]uint64, 0, size.counts[fieldComment]+size.bytes[fieldComment])
	var fields protoscan.Scanner
	for fields.Reset(data); fields.Next(); {
		switch field := fields.Number; {
		case field <= fieldStringTable:
			r.messages[field] = append(r.messages[field], r.message(&fields))
		case field == fieldPeriodType:
			clear(periodType[:])
			r.numbers(r.message(&fields), periodType[:])
		case field == fieldComment:
			comments = appendRepeated(r, comments, &fields)
		case field <= fieldDocURL:
			r.require(field != fieldTimeNanos || numbers[field] == 0) // Two times mean two profiles in one file.
			numbers[field] = r.number(&fields)
		default:
			r.skip(&fields)
		}
	}
	r.readStrings(size.bytes[fieldStringTable])

	h := r.Header
	for _, message := range r.messages[fieldSampleType] {
		var sampleType [3]uint64
		r.numbers(message, sampleType[:])
		h.SampleType = append(h.SampleType, r.valueType(sampleType))
	}
	for _, index := range comments {
		if comment := r.text(index); len(h.Comments) < maxComments {
			h.Comments = append(h.Comments, comment)
		}
	}
	h.PeriodType, h.Period = r.valueType(periodType), int64(numbers[fieldPeriod])
	h.TimeNanos, h.DurationNanos = int64(numbers[fieldTimeNanos]), int64(numbers[fieldDurationNanos])
	h.DropFrames, h.KeepFrames = r.text(numbers[fieldDropFrames]), r.text(numbers[fieldKeepFrames])
	h.DefaultSampleType, h.DocURL = r.text(numbers[fieldDefaultSampleType]), r.text(numbers[fieldDocURL])
}

func (r *pprofReader) valueType(fields [3]uint64) *profile.ValueType {
	const name, unit = 1, 2
	return &profile.ValueType{Type: r.text(fields[name]), Unit: r.text(fields[unit])}
}

// readStrings copies the string table into one string.
func (r *pprofReader) readStrings(bytes int) {
	var all strings.Builder
	all.Grow(bytes)
	reserve(&r.strings, len(r.messages[fieldStringTable]))
	for _, text := range r.messages[fieldStringTable] {
		all.Write(text)
		r.strings = append(r.strings, all.String()[all.Len()-len(text):])
	}
	r.require(r.text(0) == "")
}

func (r *pprofReader) readMappings() {
	const id, start, limit, offset, file, buildID, lastField = 1, 2, 3, 4, 5, 6, 10
	r.mappings = map[uint64]*profile.Mapping{}
	for _, message := range r.messages[fieldMapping] {
		var f [lastField + 1]uint64
		r.numbers(message, f[:])
		r.require(f[id] != 0 && r.mappings[f[id]] == nil)
		m := &profile.Mapping{ID: f[id], Start: f[start], Limit: f[limit], Offset: f[offset], File: r.text(f[file]), BuildID: r.text(f[buildID])}
		r.mappings[m.ID], r.Header.Mapping = m, append(r.Header.Mapping, m)
	}
}

func (r *pprofReader) readFunctions() {
	const id, name, systemName, file, startLine = 1, 2, 3, 4, 5
	messages := r.messages[fieldFunction]
	reserve(&r.functions, len(messages))
	r.functionIDs.reset(len(messages))
	for i, message := range messages {
		var f [startLine + 1]uint64
		r.numbers(message, f[:])
		r.require(r.functionIDs.add(f[id], i))
		r.functions = append(r.functions, functionRow{
			name: r.text(f[name]), systemName: r.text(f[systemName]), file: r.text(f[file]), startLine: lineNumber(int64(f[startLine])),
		})
	}
}

func (r *pprofReader) readLocations() {
	const id, mappingID, address, line, isFolded = 1, 2, 3, 4, 5
	const functionID, number, column = 1, 2, 3
	messages := r.messages[fieldLocation]
	reserve(&r.locations, len(messages))
	r.locationIDs.reset(len(messages))
	var fields protoscan.Scanner
	var mapping *profile.Mapping
	for i, message := range messages {
		var f [isFolded + 1]uint64
		start := len(r.lines)
		for fields.Reset(message); fields.Next() && !r.unsound; {
			switch {
			case fields.Number == line:
				var l [column + 1]uint64
				r.numbers(r.message(&fields), l[:])
				function, found := r.functionIDs.find(l[functionID])
				r.require(found)
				r.lines = append(r.lines, lineRow{function, lineNumber(int64(l[number]))})
			case fields.Number <= isFolded:
				f[fields.Number] = r.number(&fields)
			default:
				r.skip(&fields)
			}
		}
		r.require(fields.Done() && r.locationIDs.add(f[id], i))
		if mapping == nil || mapping.ID != f[mappingID] {
			mapping = r.mappings[f[mappingID]] // An unknown one is none.
		}
		r.locations = append(r.locations, locationRow{f[address], mapping, start, len(r.lines)})
	}
}

func (r *pprofReader) readSamples() {
	const locationID, value, label = 1, 2, 3
	messages, types := r.messages[fieldSample], len(r.Header.SampleType)
	reserve(&r.samples, len(messages))
	var fields protoscan.Scanner
	for i, message := range messages {
		start, labels := len(r.stacks), 0
		r.labelBytes = r.labelBytes[:0]
		for fields.Reset(message); fields.Next() && !r.unsound; {
			switch fields.Number {
			case locationID:
				r.readStack(&fields)
			case value:
				if r.require(fields.Type != protowire.BytesType || protoscan.Varints(fields.Bytes) <= int64(types)); !r.unsound {
					r.values = appendRepeated(r, r.values, &fields)
				}
				r.require(len(r.values) <= (i+1)*types)
			case label:
				r.labelBytes, labels = protowire.AppendBytes(r.labelBytes, r.message(&fields)), labels+1
			default:
				r.skip(&fields)
			}
		}
		r.require(fields.Done() && types > 0 && len(r.values) == (i+1)*types)
		if r.unsound || r.err != nil {
			return
		}
		r.samples = append(r.samples, sampleRow{start, len(r.stacks), r.labelSet(labels)})
	}
}

// readStack appends the locations that a field names.
func (r *pprofReader) readStack(field *protoscan.Scanner) {
	if field.Type != protowire.BytesType {
		location, found := r.locationIDs.find(r.number(field))
		r.require(found)
		r.stacks = append(r.stacks, location)
		return
	}
	stacks := r.stacks
	for packed := field.Bytes; len(packed) > 0; {
		id, size := uint64(packed[0]), 1
		if id >= 0x80 {
			if len(packed) > 1 && packed[1] < 0x80 {
				id, size = id&0x7f|uint64(packed[1])<<7, 2
			} else {
				id, size = protowire.ConsumeVarint(packed)
			}
		}
		location, found := r.locationIDs.find(id)
		if size < 0 || !found {
			r.unsound = true
			return
		}
		stacks, packed = append(stacks, location), packed[size:]
	}
	r.stacks = stacks
}

// labelSet returns the index of the labels in hand, of which there are n. Each distinct set is read once.
func (r *pprofReader) labelSet(n int) int {
	if n == 0 {
		return 0
	}
	if index, known := r.labelSetOf[string(r.labelBytes)]; known {
		return index
	}
	if r.charge(labelSetMemory + labelMemory*int64(n) + int64(len(r.labelBytes))); r.err != nil {
		return 0
	}
	if r.labelSetOf == nil {
		r.labelSetOf = map[string]int{}
	}
	r.labelSetOf[string(r.labelBytes)] = len(r.labelSets)
	r.labelSets = append(r.labelSets, r.readLabels())
	return len(r.labelSets) - 1
}

// readLabels groups the labels in hand as package profile does: a key's units are absent, or one for each number.
func (r *pprofReader) readLabels() *profile.Sample {
	const key, text, number, unit = 1, 2, 3, 4
	s := new(profile.Sample)
	for rest := r.labelBytes; len(rest) > 0; {
		message, size := protowire.ConsumeBytes(rest)
		rest = rest[size:]
		var f [unit + 1]uint64
		r.numbers(message, f[:])
		switch name := r.text(f[key]); {
		case f[text] != 0:
			appendTo(&s.Label, name, r.text(f[text]))
		case f[number] != 0 || f[unit] != 0:
			if units := len(s.NumUnit[name]); f[unit] != 0 || units > 0 {
				appendTo(&s.NumUnit, name, make([]string, len(s.NumLabel[name])-units+1)...)
				s.NumUnit[name][len(s.NumLabel[name])] = r.text(f[unit])
			}
			appendTo(&s.NumLabel, name, int64(f[number]))
		}
	}
	return s
}

func appendTo[T any](lists *map[string][]T, key string, items ...T) {
	if *lists == nil {
		*lists = map[string][]T{}
	}
	(*lists)[key] = append((*lists)[key], items...)
}

// idIndex finds the rows of a table by their IDs, which most writers count up from 1.
type idIndex struct {
	// Both hold a row plus 1.
	dense  []uint32
	sparse map[uint64]uint32
}

func (x *idIndex) reset(rows int) {
	reserve(&x.dense, rows+1)
	x.dense = x.dense[:rows+1]
	clear(x.dense)
}

// add fails for the ID 0, which is reserved, and for one that is taken.
func (x *idIndex) add(id uint64, row int) bool {
	if _, taken := x.find(id); taken || id == 0 {
		return false
	}
	if id < uint64(len(x.dense)) {
		x.dense[id] = uint32(row + 1)
		return true
	}
	if x.sparse == nil {
		x.sparse = map[uint64]uint32{}
	}
	x.sparse[id] = uint32(row + 1)
	return true
}

func (x *idIndex) find(id uint64) (row uint32, found bool) {
	if id < uint64(len(x.dense)) {
		row = x.dense[id]
	} else {
		row = x.sparse[id]
	}
	return row - 1, row != 0
}
