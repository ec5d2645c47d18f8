package convert

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	common "go.opentelemetry.io/proto/slim/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/slim/otlp/profiles/v1development"

	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/format/protoscan"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// indexCheck remembers the first index that is out of range. Index 0 always means the zero value.
type indexCheck struct{ err error }

func (c *indexCheck) in(table string, size int, indexes ...int32) {
	for _, i := range indexes {
		if c.err == nil && i != 0 && (i < 0 || int(i) >= size) {
			c.err = fmt.Errorf("it refers to %s %d of %d", table, i, size)
		}
	}
}

// checkOTLP checks the indexes of a message. Older versions used the same
// field numbers for other things, so this is also what keeps them from being misread.
func checkOTLP(message *otlp.ProfilesData) error {
	var c indexCheck
	d := message.Dictionary
	texts, attributes := len(d.GetStringTable()), len(d.GetAttributeTable())
	for _, m := range d.GetMappingTable() {
		c.in("string", texts, m.FilenameStrindex)
		c.in("attribute", attributes, m.AttributeIndices...)
	}
	for _, l := range d.GetLocationTable() {
		c.in("mapping", len(d.MappingTable), l.MappingIndex)
		c.in("attribute", attributes, l.AttributeIndices...)
		for _, line := range l.Lines {
			c.in("function", len(d.FunctionTable), line.FunctionIndex)
		}
	}
	for _, f := range d.GetFunctionTable() {
		c.in("string", texts, f.NameStrindex, f.SystemNameStrindex, f.FilenameStrindex)
	}
	for _, a := range d.GetAttributeTable() {
		c.in("string", texts, a.KeyStrindex, a.UnitStrindex, a.Value.GetStringValueStrindex())
	}
	for _, s := range d.GetStackTable() {
		c.in("location", len(d.LocationTable), s.LocationIndices...)
	}
	for _, resource := range message.ResourceProfiles {
		for _, a := range resource.GetResource().GetAttributes() {
			c.in("string", texts, a.KeyStrindex, a.Value.GetStringValueStrindex())
		}
		for _, scope := range resource.ScopeProfiles {
			for _, p := range scope.Profiles {
				c.profile(d, p)
			}
		}
	}
	return c.err
}

func (c *indexCheck) profile(d *otlp.ProfilesDictionary, p *otlp.Profile) {
	const linkIndex = 3
	attributes := len(d.GetAttributeTable())
	for _, v := range []*otlp.ValueType{p.SampleType, p.PeriodType} {
		c.in("string", len(d.GetStringTable()), v.GetTypeStrindex(), v.GetUnitStrindex())
	}
	c.in("attribute", attributes, p.AttributeIndices...)
	if len(p.Samples) > 0 && len(d.GetStackTable()) == 0 {
		c.err = errors.New("it has samples but no table of stacks")
	}
	for _, s := range p.Samples {
		c.in("stack", len(d.GetStackTable()), s.StackIndex)
		c.in("attribute", attributes, s.AttributeIndices...)
		c.in("link", len(d.GetLinkTable()), s.LinkIndex)
		if len(s.Values)+len(s.TimestampsUnixNano) == 0 {
			c.err = errors.New("a sample has neither values nor timestamps")
		}
		protoscan.Each(s.ProtoReflect().GetUnknown(), func(f protoscan.Field) {
			if f.Number == linkIndex {
				c.err = errors.New("a sample has a list where its link belongs")
			}
		})
	}
}

// dictionary is the tables of a checked message.
type dictionary struct {
	*otlp.ProfilesDictionary
	frames []*batch.Frame
	// arch is for resources that state none.
	arch batch.Arch
	// fromEBPF says that OpenTelemetry's eBPF profiler made the message.
	fromEBPF bool
}

func (t *Target) newDictionary(tables *otlp.ProfilesDictionary) *dictionary {
	if tables == nil {
		tables = new(otlp.ProfilesDictionary)
	}
	d := &dictionary{ProfilesDictionary: tables}
	d.arch = d.evidentArch()
	binaries, linked := make([]*batch.Binary, len(d.MappingTable)), make([]bool, len(d.MappingTable))
	for i, m := range d.MappingTable {
		own := d.attributes(m.AttributeIndices)
		if path, id := d.text(m.FilenameStrindex), own.text("process.executable.build_id.gnu"); path != "" || id != "" {
			binaries[i] = newBinary(path, id)
		}
		// Only the eBPF profiler has this hash. It sends ELF addresses, where others send run-time ones.
		hashed := own.text("process.executable.build_id.htlhash") != ""
		linked[i], d.fromEBPF = hashed || m.MemoryStart|m.MemoryLimit|m.FileOffset == 0, d.fromEBPF || hashed
	}
	languages := map[*language.Mark]*batch.Binary{}
	for _, l := range d.LocationTable {
		frame := &batch.Frame{Binary: entry(binaries, l.MappingIndex), Address: l.Address}
		if m := entry(d.MappingTable, l.MappingIndex); frame.Binary != nil {
			if frame.ELFAddress = linked[l.MappingIndex]; !frame.ELFAddress && l.Address >= m.MemoryStart {
				frame.Address += m.FileOffset - m.MemoryStart
			}
		}
		for _, line := range l.Lines {
			f := entry(d.FunctionTable, line.FunctionIndex)
			addLine(frame, d.text(f.GetNameStrindex()), d.text(f.GetSystemNameStrindex()), d.text(f.GetFilenameStrindex()), line.Line, f.GetStartLine())
		}
		if mark := d.languageOf(l); mark != nil && len(frame.Lines) > 0 {
			if languages[mark] == nil {
				languages[mark] = &batch.Binary{Path: mark.Binary(), Origin: batch.Origin_ORIGIN_ANONYMOUS}
			}
			// Its address is in bytecode or in a JIT's output, and says nothing in another process.
			frame = &batch.Frame{Binary: languages[mark], Lines: frame.Lines}
		}
		d.frames = append(d.frames, frame)
	}
	if len(d.frames) == 0 {
		d.frames = append(d.frames, new(batch.Frame))
	}
	t.identify(d.frames)
	return d
}

// languageOf returns nil for native code.
func (d *dictionary) languageOf(l *otlp.Location) *language.Mark {
	for _, i := range l.AttributeIndices {
		if a := entry(d.AttributeTable, i); d.text(a.GetKeyStrindex()) == "profile.frame.type" {
			return language.OfFrameType(cmp.Or(a.GetValue().GetStringValue(), d.text(a.GetValue().GetStringValueStrindex())))
		}
	}
	return nil
}

func (d *dictionary) text(i int32) string { return entry(d.StringTable, i) }

func (d *dictionary) valueType(v *otlp.ValueType) valueType {
	return valueType{d.text(v.GetTypeStrindex()), d.text(v.GetUnitStrindex())}
}

// appendStack appends the frames of a stack, and at most one over the limit.
func (d *dictionary) appendStack(frames []*batch.Frame, index int32) []*batch.Frame {
	locations := entry(d.StackTable, index).GetLocationIndices()
	for _, i := range locations[:min(len(locations), batch.MaxDepth+1)] {
		frames = append(frames, d.frames[i])
	}
	return frames
}

type attribute struct {
	key, text, unit string
	number          int64
	numeric         bool
}

type attributes []attribute

func (all attributes) text(key string) string {
	for _, a := range all {
		if a.key == key {
			return a.text
		}
	}
	return ""
}

// maxAttributes is how many of one list are looked at. It is above what a series can hold, so that the excess is reported.
const maxAttributes = 4 * batch.MaxLabels

func (d *dictionary) attributes(indexes []int32) (all attributes) {
	for _, i := range indexes[:min(len(indexes), maxAttributes)] {
		a := entry(d.AttributeTable, i)
		_, numeric := a.GetValue().GetValue().(*common.AnyValue_IntValue)
		all = append(all, attribute{d.text(a.GetKeyStrindex()), d.format(a.GetValue()), d.text(a.GetUnitStrindex()), a.GetValue().GetIntValue(), numeric})
	}
	return all
}

func (d *dictionary) keyValues(pairs []*common.KeyValue) (all attributes) {
	for _, pair := range pairs[:min(len(pairs), maxAttributes)] {
		a := attribute{key: pair.Key, text: d.format(pair.Value)}
		if a.key == "" {
			a.key = d.text(pair.KeyStrindex)
		}
		all = append(all, a)
	}
	return all
}

// format returns a value as a label's text. A map has none.
func (d *dictionary) format(value *common.AnyValue) string {
	switch v := value.GetValue().(type) {
	case *common.AnyValue_StringValue:
		return v.StringValue
	case *common.AnyValue_StringValueStrindex:
		return d.text(v.StringValueStrindex)
	case *common.AnyValue_IntValue:
		return strconv.FormatInt(v.IntValue, 10)
	case *common.AnyValue_BoolValue:
		return strconv.FormatBool(v.BoolValue)
	case *common.AnyValue_DoubleValue:
		return strconv.FormatFloat(v.DoubleValue, 'g', -1, 64)
	case *common.AnyValue_BytesValue:
		return fmt.Sprintf("%.2048x", v.BytesValue)
	case *common.AnyValue_ArrayValue:
		var parts []string
		for size, i := 0, 0; size < batch.MaxLabelBytes && i < len(v.ArrayValue.GetValues()); i++ {
			parts = append(parts, d.format(v.ArrayValue.Values[i]))
			size += len(parts[i]) + 1
		}
		return strings.Join(parts, ",")
	}
	return ""
}
