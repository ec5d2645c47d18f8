package assemble

import (
	"encoding/binary"
	"strings"
	"unicode/utf8"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/internal/format/language"
	"github.com/fleetprof/fleetprof/internal/limit/expansion"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	// Upper bounds on the encoded size of a site with its rule, of a line without its texts, and of a frame's two entries.
	siteBytes  = 96
	lineBytes  = 24
	offerBytes = 8
	// heldOfferBytes is what a frame takes in memory.
	heldOfferBytes = 32
	// maxAnchorBytes is more than any thread's stack. An anchor beyond it is no address in there, and so may be anything.
	maxAnchorBytes = 256 << 20
	// fullRowBytes cuts a batch well before its rows are too large for a worker.
	fullRowBytes = expansion.MaxBatchBytes / 4
)

// runtimeTables collects the sites that a batch's runtime frames point to.
type runtimeTables struct {
	sites map[*runtimes.Site]pendingSite
	// sourceLocations is by content, since each process of a service has sites of its own for the same lines.
	sourceLocations map[string]uint32
	languages       map[language.Language]uint32
	// rowBytes bounds what the runtime frames so far take in a worker's rows.
	rowBytes int64
	key      []byte
}

type pendingSite struct {
	index uint32
	size  expansion.Stack
}

func (pending *pendingBatch) resetRuntimes() {
	pending.runtimeTables = runtimeTables{
		sites: make(map[*runtimes.Site]pendingSite, len(pending.sites)), sourceLocations: make(map[string]uint32, len(pending.sourceLocations)),
		languages: map[language.Language]uint32{},
	}
}

// hasRoomFor reports whether the frames of a sample may join the batch. An empty one takes as many as fit.
func (pending *pendingBatch) hasRoomFor(frames []runtimes.Offer) bool {
	bytes := pending.bytes
	for _, frame := range frames {
		bytes += pending.costOf(frame.Site)
	}
	return pending.len() == 0 || bytes < fullBytes && pending.rowBytes < fullRowBytes
}

// costOf bounds what a frame adds to the batch.
func (pending *pendingBatch) costOf(site *runtimes.Site) int {
	if _, listed := pending.sites[site]; listed || site == nil {
		return offerBytes
	}
	bytes := offerBytes + siteBytes + locationBytes
	for _, line := range boundedLines(site) {
		bytes += lineBytes + min(len(line.Function), runtimes.MaxTextBytes) + min(len(line.File), runtimes.MaxTextBytes)
	}
	return bytes
}

func boundedLines(site *runtimes.Site) []runtimes.Line {
	return site.Lines[:min(len(site.Lines), batch.MaxInlineDepth)]
}

// addRuntimeFrames fills the runtime's columns for the sample whose state was just added. Frames that do not fit are left out, outermost first.
func (pending *pendingBatch) addRuntimeFrames(frames []runtimes.Offer, registers *batch.Registers) {
	c, sp := pending.columns, pending.arch.SP()
	if len(frames) == 0 || c.StateSizes[len(c.StateSizes)-1] == 0 || !registers.Has(sp) {
		return
	}
	before := len(c.RuntimeSites)
	var size expansion.Stack
	for _, frame := range frames[:min(len(frames), runtimes.MaxFrames)] {
		var anchor uint64
		if frame.Site != nil && frame.Site.Anchor != batch.Anchor_ANCHOR_NONE {
			anchor = frame.Anchor - registers.Values[sp]
		}
		if anchor > maxAnchorBytes || !isSound(frame.Site) {
			continue
		}
		if pending.bytes+pending.costOf(frame.Site) > crowdedBytes || size.Frames > batch.MaxDepth {
			break
		}
		site := pending.site(frame)
		size.Add(site.size)
		c.RuntimeSites, c.RuntimeAnchors = append(c.RuntimeSites, site.index), append(c.RuntimeAnchors, uint32(anchor))
		pending.bytes += offerBytes
	}
	pending.rowBytes += size.RowBytes(0)
	c.RuntimeDepths = append(padded(c.RuntimeDepths, pending.len()), uint32(len(c.RuntimeSites)-before))
}

// isSound reports whether a worker would take a site, which a reader may have made of nonsense.
func isSound(site *runtimes.Site) bool {
	if site == nil || site.Limit != 0 && site.Limit <= site.Start {
		return false
	}
	rule := site.Rule
	return rule == nil || rule.StackPointer != nil && rule.ReturnAddress != nil &&
		max(rule.StackPointer.Register, rule.ReturnAddress.Register, rule.FramePointer.GetRegister()) <= batch.RegisterVG
}

func (pending *pendingBatch) site(frame runtimes.Offer) pendingSite {
	source, b := frame.Site, pending.batch
	listed, ok := pending.sites[source]
	if ok {
		return listed
	}
	site := &batch.RuntimeSite{Start: source.Start, Limit: source.Limit, Anchor: source.Anchor, Rule: source.Rule}
	if lines := boundedLines(source); len(lines) > 0 {
		site.Location = new(pending.sourceLocation(frame.Language, lines))
		for _, line := range b.Locations[*site.Location].Lines {
			listed.size.Add(expansion.Stack{Frames: 1, TextBytes: expansion.NameBytes(line.Function)})
		}
	}
	listed.index = uint32(len(b.RuntimeSites))
	pending.sites[source], b.RuntimeSites = listed, append(b.RuntimeSites, site)
	pending.bytes += siteBytes
	return listed
}

// sourceLocation returns the index of the location that has some lines.
func (pending *pendingBatch) sourceLocation(l language.Language, lines []runtimes.Line) uint32 {
	file := pending.languageBinary(l)
	key := binary.AppendUvarint(pending.key[:0], uint64(file))
	for _, line := range lines {
		for _, text := range [...]string{boundedText(line.Function), boundedText(line.File)} {
			key = append(binary.AppendUvarint(key, uint64(len(text))), text...)
		}
		key = binary.AppendUvarint(binary.AppendUvarint(key, uint64(line.Line)), uint64(line.StartLine))
	}
	pending.key = key
	index, ok := pending.sourceLocations[string(key)]
	if ok {
		return index
	}
	location := &batch.Location{Binary: &file, Lines: make([]*batch.Line, len(lines))}
	for i, line := range lines {
		location.Lines[i] = &batch.Line{Function: boundedText(line.Function), File: boundedText(line.File), Line: line.Line, StartLine: line.StartLine}
		pending.bytes += lineBytes + len(location.Lines[i].Function) + len(location.Lines[i].File)
	}
	index = uint32(len(pending.batch.Locations))
	pending.sourceLocations[string(key)], pending.batch.Locations = index, append(pending.batch.Locations, location)
	pending.bytes += locationBytes
	return index
}

// boundedText returns valid UTF-8 that is no longer than s, or than the limit.
func boundedText(s string) string {
	if s = s[:min(len(s), runtimes.MaxTextBytes)]; utf8.ValidString(s) { // This test is much the faster.
		return s
	}
	return strings.ToValidUTF8(s, "?")
}

func (pending *pendingBatch) languageBinary(l language.Language) uint32 {
	index, ok := pending.languages[l]
	if !ok {
		index = uint32(len(pending.batch.Binaries))
		pending.languages[l], pending.batch.Binaries = index, append(pending.batch.Binaries, &batch.Binary{Path: l.Binary()})
		pending.bytes += len(l.Binary()) + 2*entryOverhead
	}
	return index
}
