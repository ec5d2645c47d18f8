package convert

import (
	"bytes"
	"hash/maphash"

	"github.com/google/pprof/profile"
	common "go.opentelemetry.io/proto/slim/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/slim/otlp/profiles/v1development"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fleetprof/fleetprof/internal/format/protoscan"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

// What parsing and converting keep in memory for each part of a profile, with the slices' spare room.
const (
	sampleMemory   = 224
	numberMemory   = 16
	labelMemory    = 400
	entryMemory    = 320
	lineMemory     = 192
	stringMemory   = 32
	seriesMemory   = 768
	seriesPerLabel = 96
	// legacyMemory is for each byte of a legacy pprof, in which a few bytes make a location.
	legacyMemory = 24
	// builderMemory is for each byte of an input, up to what the batch in hand and the one held back can take.
	builderMemory    = 64
	maxBuilderMemory = 16 << 20
)

// The same for the tables of a [Profile].
const (
	// rowMemory is for a row of a table, with the message that it is read from and its ID.
	rowMemory       = 72
	sparseIDMemory  = 64
	labelSetMemory  = 1024
	frameMemory     = 72
	frameLineMemory = 120
)

// tableMemory bounds what the reader allocates, apart from label sets.
func (s *pprofSize) tableMemory() int64 {
	// Each byte of a sample may be a location's index or a value, or lie in the labels in hand as they grow.
	const perSampleByte, perCommentByte, perLine = 10, 8, 9
	rows := int64(s.entries) * rowMemory
	tables := int64(s.counts[fieldFunction]+s.counts[fieldLocation])*sparseIDMemory + int64(s.counts[fieldFunction])*rowMemory + int64(s.counts[fieldMapping]+s.counts[fieldSampleType])*entryMemory
	return rows + tables + perSampleByte*int64(s.bytes[fieldSample]) + perLine*int64(s.maxLines()) + int64(s.bytes[fieldStringTable]) + perCommentByte*int64(s.bytes[fieldComment])
}

// conversionMemory is what a profile's frames take, and its values once a type is added.
func (p *Profile) conversionMemory() int64 {
	return frameMemory*int64(len(p.locations)) + frameLineMemory*int64(len(p.lines)) + 8*int64(len(p.values)+len(p.samples))
}

func buildingMemory(data []byte) int64 { return min(builderMemory*int64(len(data)), maxBuilderMemory) }

// chargeText is called before folded text is read. Decoding it makes up to two copies.
func (t *Target) chargeText(data []byte) error {
	names := min(int64(bytes.Count(data, []byte(";"))+bytes.Count(data, []byte("\n"))), maxKnownFrames/2)
	return t.charge(2*int64(len(data)) + names*lineMemory + buildingMemory(data))
}

// chargePprof is called before package profile parses a pprof.
func (t *Target) chargePprof(data []byte) error {
	const sample, location, stringTable, comment, label, line = 2, 4, 6, 13, 3, 4
	var memory int64
	protoscan.Each(data, func(f protoscan.Field) {
		switch f.Number {
		case sample:
			memory += sampleMemory
			protoscan.Each(f.Bytes, func(f protoscan.Field) {
				if f.Number == label {
					memory += labelMemory
				} else {
					memory += numberMemory * max(protoscan.Varints(f.Bytes), 1)
				}
			})
		case location:
			memory += entryMemory
			protoscan.Each(f.Bytes, func(f protoscan.Field) {
				if f.Number == line && f.Type == protowire.BytesType {
					memory += lineMemory
				}
			})
		case stringTable:
			memory += stringMemory + int64(len(f.Bytes))
		case comment:
			memory += stringMemory * max(protoscan.Varints(f.Bytes), 1)
		default:
			memory += entryMemory / 2
		}
	})
	if isText(data) || data[0] == 0 { // A legacy CPU profile begins with a zero, as no protobuf does.
		inlined := int64(bytes.Count(data, []byte("--"))) // jeprof joins functions so.
		memory = max(memory, legacyMemory*int64(len(data))+entryMemory*inlined)
	}
	return t.charge(memory + buildingMemory(data))
}

// textCost adds up what the texts of a parsed profile cost, which are stored once but handled at each use.
type textCost struct{ work, memory int64 }

// name counts a text that is cleaned for a line. Only one that had to be mended is copied.
func (c *textCost) name(texts ...string) {
	for _, text := range texts {
		c.work += nameWork(text)
		if cleaned := safetext.Name(text); len(cleaned) > len(text) || cleaned != text[:len(cleaned)] {
			c.memory += int64(len(cleaned))
		}
	}
}

func nameWork(text string) int64 {
	const beyondAnyName = 33 << 10
	return int64(min(len(text), beyondAnyName))
}

func (t *Target) pay(c *textCost) error {
	work, memory := c.work, c.memory
	*c = textCost{}
	if err := t.expand(work); err != nil {
		return err
	}
	return t.charge(memory)
}

// formatWeight is how much more it costs to quote a byte of a label than to copy it.
const formatWeight = 8

// chargePprofTexts is called before a parsed pprof is converted.
func (t *Target) chargePprofTexts(flat *Profile) error {
	const unpaidMemory = 1 << 20
	var cost textCost
	for _, location := range flat.locations {
		for _, line := range flat.lines[location.lineStart:location.lineEnd] {
			f := &flat.functions[line.function]
			cost.memory += f.clean()
			if cost.work += int64(f.nameBytes); cost.work > leastMaxBytes || cost.memory > unpaidMemory {
				if err := t.pay(&cost); err != nil {
					return err
				}
			}
		}
		if m := location.mapping; m != nil {
			cost.work += int64(len(m.File) + len(m.BuildID))
		}
	}
	p := flat.Header
	var shared textCost // What each series repeats.
	shared.name(p.DropFrames, p.KeepFrames, p.DefaultSampleType)
	shared.name(p.Comments[:min(len(p.Comments), maxComments)]...)
	if len(p.Mapping) > 0 {
		shared.work += int64(len(p.Mapping[0].File))
	}
	seed, seen, types := maphash.MakeSeed(), map[uint64]bool{}, int64(len(p.SampleType))
	for _, sample := range flat.samples {
		set, entries, size := labelSet(seed, flat.labelSets[sample.labelSet])
		if cost.work += formatWeight * size; !seen[set] {
			seen[set] = true
			cost.work += types * (shared.work + size)
			cost.memory += 3*size + types*(seriesMemory+shared.memory+seriesPerLabel*(entries+int64(len(t.Labels)))+numberMemory*int64(min(len(p.Comments), maxComments)))
		}
		if cost.work > leastMaxBytes {
			if err := t.pay(&cost); err != nil {
				return err
			}
		}
	}
	return t.pay(&cost)
}

// ChargeMerge is called before parsed profiles are merged, which copies them and keeps a key for each part.
func (t *Target) ChargeMerge(profiles ...*profile.Profile) error {
	var cost textCost
	seed := maphash.MakeSeed()
	for _, p := range profiles {
		for _, sample := range p.Sample {
			_, entries, size := labelSet(seed, sample)
			cost.memory += 2*sampleMemory + numberMemory*int64(len(sample.Location)+len(sample.Value)) + labelMemory*entries + size
		}
		for _, location := range p.Location {
			cost.memory += entryMemory + lineMemory*int64(len(location.Line))
		}
		for _, f := range p.Function {
			cost.work += int64(len(f.Name) + len(f.SystemName) + len(f.Filename))
		}
	}
	return t.pay(&cost)
}

// labelSet returns a hash of a sample's labels, how many they are, and their bytes.
func labelSet(seed maphash.Seed, sample *profile.Sample) (hash uint64, entries, size int64) {
	type label struct {
		key, text string
		number    int64
		place     int
	}
	add := func(l label) {
		entries, size = entries+1, size+int64(len(l.key)+len(l.text))
		if size < expandedPerByte*leastMaxBytes {
			hash += maphash.Comparable(seed, l)
		}
	}
	if len(sample.Label)+len(sample.NumLabel) == 0 {
		return 0, 0, 0
	}
	for key, texts := range sample.Label {
		for i, text := range texts {
			add(label{key, text, 0, i})
		}
	}
	for key, numbers := range sample.NumLabel {
		for i, number := range numbers {
			add(label{key, entry(sample.NumUnit[key], i), number, i})
		}
	}
	return hash, entries, size
}

// chargeOTLP is called before OTLP is parsed.
func (t *Target) chargeOTLP(data []byte, isJSON bool) error {
	if !isJSON {
		return t.charge(2*protoscan.Memory(data, (*otlp.ProfilesData)(nil).ProtoReflect().Descriptor()) + buildingMemory(data))
	}
	const copies = 4 // The decoder's buffer as it doubles, the message's text, and its strings.
	messages, items := int64(bytes.Count(data, []byte("{"))), int64(bytes.Count(data, []byte(",")))
	return t.charge(copies*int64(len(data)) + entryMemory*messages + stringMemory*items + buildingMemory(data))
}

// chargeOTLPTexts is called before a checked message is converted.
func (t *Target) chargeOTLPTexts(message *otlp.ProfilesData) error {
	var cost textCost
	d := message.Dictionary
	texts := otlpTexts{table: d.GetStringTable()}
	for _, a := range d.GetAttributeTable() {
		texts.attributes = append(texts.attributes, texts.size(a.KeyStrindex)+texts.size(a.UnitStrindex)+texts.value(a.Value))
	}
	for _, m := range d.GetMappingTable() {
		cost.work += texts.size(m.FilenameStrindex) + texts.indexed(m.AttributeIndices)
	}
	for _, location := range d.GetLocationTable() {
		for _, line := range location.Lines {
			f := entry(d.FunctionTable, line.FunctionIndex)
			cost.name(entry(texts.table, f.GetNameStrindex()), entry(texts.table, f.GetSystemNameStrindex()), entry(texts.table, f.GetFilenameStrindex()))
			if cost.work > leastMaxBytes {
				if err := t.pay(&cost); err != nil {
					return err
				}
			}
		}
	}
	for _, resource := range message.ResourceProfiles {
		ofResource := texts.pairs(resource.GetResource().GetAttributes())
		cost.work += ofResource
		for _, scope := range resource.ScopeProfiles {
			ofScope := texts.pairs(scope.GetScope().GetAttributes())
			cost.work += ofScope
			for _, p := range scope.Profiles {
				if err := t.chargeOTLPSeries(p, &texts, ofResource+ofScope+texts.indexed(p.AttributeIndices), &cost); err != nil {
					return err
				}
			}
		}
	}
	return t.pay(&cost)
}

// chargeOTLPSeries counts the series of one profile. They are let go after it, so only the most that any profile needs is charged.
func (t *Target) chargeOTLPSeries(p *otlp.Profile, texts *otlpTexts, shared int64, cost *textCost) error {
	var memory int64
	seed, seen := maphash.MakeSeed(), map[uint64]bool{}
	cost.work += shared
	for _, sample := range p.Samples {
		var set uint64
		for _, index := range sample.AttributeIndices {
			set = maphash.Comparable(seed, [2]uint64{set, uint64(index)})
		}
		if !seen[set] {
			seen[set] = true
			size := shared + texts.indexed(sample.AttributeIndices)
			cost.work, memory = cost.work+2*size, memory+seriesMemory+2*size
		}
	}
	cost.memory += max(memory-texts.seriesMemory, 0)
	texts.seriesMemory = max(memory, texts.seriesMemory)
	return t.pay(cost)
}

// otlpTexts gives the sizes of attributes once their strings are filled in.
type otlpTexts struct {
	table        []string
	attributes   []int64
	seriesMemory int64
}

func (o *otlpTexts) size(index int32) int64 { return int64(len(entry(o.table, index))) }

func (o *otlpTexts) value(v *common.AnyValue) int64 {
	size := int64(len(v.GetStringValue())+2*len(v.GetBytesValue())) + o.size(v.GetStringValueStrindex()) + 1
	for _, item := range v.GetArrayValue().GetValues() {
		size += o.value(item)
	}
	return size
}

func (o *otlpTexts) indexed(indexes []int32) (size int64) {
	for _, index := range indexes[:min(len(indexes), maxAttributes)] {
		size += seriesPerLabel/2 + entry(o.attributes, index)
	}
	return size
}

func (o *otlpTexts) pairs(pairs []*common.KeyValue) (size int64) {
	for _, pair := range pairs[:min(len(pairs), maxAttributes)] {
		size += seriesPerLabel/2 + int64(len(pair.Key)) + o.size(pair.KeyStrindex) + o.value(pair.Value)
	}
	return size
}
