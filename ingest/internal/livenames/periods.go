package livenames

import (
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// shortestPeriods are tried in turn, until the names of all periods fit into the batch.
var shortestPeriods = []time.Duration{0, 10 * time.Millisecond, 100 * time.Millisecond, time.Second, math.MaxInt64}

// use is a sample that points into a JIT's code.
type use struct {
	sample    int
	time      int64
	addresses []uint64
}

// period is a run of samples over which no address that they point to changes its name.
// A batch gives an address of a binary only one name, so each period is a binary of its own.
type period struct {
	uses    []use
	symbols []*batch.Symbol
}

// FillJITs lists the JIT symbols that a batch's samples point into, each as it was at the sample's time.
// histories has an entry for each binary, which is nil if it is to stay as it is.
// clockOffset leads from the clock of the histories to the wall clock.
func FillJITs(b *batch.Batch, histories []History, clockOffset int64) {
	if !slices.ContainsFunc(histories, func(h History) bool { return h != nil }) {
		return
	}
	for i, history := range histories {
		if history != nil {
			b.Binaries[i].Symbols = nil
		}
	}
	uses, room := collectUses(b, histories, clockOffset), batch.MaxEncodedBytes-spareBytes-proto.Size(b)
	total := 0
	for _, own := range uses {
		total += len(own)
	}
	for binary, own := range uses {
		if len(own) == 0 {
			continue
		}
		claims := newClaims(histories[binary], own)
		var periods []period
		for _, shortest := range shortestPeriods {
			if len(b.Samples.Locations) > 0 { // They name their binary without a space, so they cannot be divided.
				shortest = math.MaxInt64
			}
			// Only an undivided binary may take from the share of the others.
			if periods = claims.divide(own, int64(shortest)); len(periods) == 1 || bytesOf(b, periods) <= room/total*len(own) {
				break
			}
		}
		room, total = room-apply(b, uint32(binary), periods, room), total-len(own)
	}
}

func collectUses(b *batch.Batch, histories []History, clockOffset int64) [][]use {
	uses := make([][]use, len(histories))
	var state batch.State
	for i, sample := range b.All() {
		note := func(binary uint32, addresses ...uint64) {
			own := uses[binary]
			if len(own) == 0 || own[len(own)-1].sample != i {
				own = append(own, use{sample: i, time: sample.Time*1e3 - clockOffset})
			}
			own[len(own)-1].addresses = append(own[len(own)-1].addresses, addresses...)
			uses[binary] = own
		}
		for _, index := range sample.Locations {
			if l := b.Locations[index]; l.Binary != nil && histories[*l.Binary] != nil {
				note(*l.Binary, l.Address)
			}
		}
		mappings := b.Spaces[sample.Space].Mappings
		if !slices.ContainsFunc(mappings, func(m *batch.Mapping) bool { return histories[m.Binary] != nil }) {
			continue
		}
		visit := func(address uint64) {
			if m := mappingAt(mappings, address); m != nil && histories[m.Binary] != nil {
				note(m.Binary, address, address-callBytes)
			}
		}
		eachRecorded(sample, visit)
		if arch := b.Series[sample.Series].Arch; len(sample.State) > 0 && state.Decode(arch, sample.State) == nil {
			eachValue(&state, arch, visit)
		}
	}
	return uses
}

// claims holds the loads at each address that is used.
type claims struct {
	loads []symtab.Load
	at    map[uint64][]int
}

func newClaims(history History, uses []use) claims {
	c, from := claims{at: map[uint64][]int{}}, int64(math.MaxInt64)
	for _, u := range uses {
		from = min(from, u.time)
		for _, address := range u.addresses {
			c.at[address] = nil
		}
	}
	addresses := slices.Sorted(maps.Keys(c.at))
	c.loads = history.Loads(addresses, from)
	for i, load := range c.loads {
		first, end := within(addresses, load.Start, load.Limit)
		for _, address := range addresses[first:end] {
			c.at[address] = append(c.at[address], i)
		}
	}
	return c
}

func (c claims) holder(address uint64, at int64) int {
	return slices.MaxFunc(c.at[address], compareAt(c.loads, at))
}

// divide cuts the samples into periods, each named as at the time of its first sample.
func (c claims) divide(uses []use, shortest int64) (periods []period) {
	for len(uses) > 0 {
		start, n := uses[0].time, 1
		for ; n < len(uses); n++ {
			at := uses[n].time
			renamed := func(address uint64) bool {
				return len(c.at[address]) > 1 && c.loads[c.holder(address, at)].Name != c.loads[c.holder(address, start)].Name
			}
			if max(at-start, start-at) >= shortest && slices.ContainsFunc(uses[n].addresses, renamed) {
				break
			}
		}
		periods, uses = append(periods, period{uses[:n], c.symbols(uses[:n], start)}), uses[n:]
	}
	return periods
}

func (c claims) symbols(uses []use, at int64) (symbols []*batch.Symbol) {
	seen, chosen := map[uint64]bool{}, map[int]bool{}
	for _, u := range uses {
		for _, address := range u.addresses {
			if !seen[address] && len(c.at[address]) > 0 {
				seen[address], chosen[c.holder(address, at)] = true, true
			}
		}
	}
	var table symtab.Table
	for _, i := range slices.SortedFunc(maps.Keys(chosen), compareAt(c.loads, at)) {
		table.Add(c.loads[i].Start, c.loads[i].Limit-c.loads[i].Start, []byte(c.loads[i].Name))
	}
	for i := range table.Seal().Len() {
		start, limit, name := table.Symbol(i)
		symbols = append(symbols, &batch.Symbol{Start: start, Limit: limit, Name: safetext.Text(name)})
	}
	return symbols
}

// bytesOf bounds what some periods add to a batch.
func bytesOf(b *batch.Batch, periods []period) (bytes int) {
	for i, p := range periods {
		for _, s := range p.symbols {
			bytes += symbolBytes + len(s.Name)
		}
		if i > 0 {
			bytes += p.tableBytes(b)
		}
	}
	return bytes
}

// tableBytes bounds the size of a period's binary and spaces, and of the longer indexes that refer to them.
func (p period) tableBytes(b *batch.Batch) int {
	const indexBytes = 2
	bytes, seen := symbolBytes+indexBytes*len(p.uses), map[uint32]bool{}
	for _, u := range p.uses {
		if index := b.Samples.Spaces[u.sample]; !seen[index] {
			seen[index] = true
			bytes += symbolBytes + proto.Size(b.Spaces[index]) + indexBytes*len(b.Spaces[index].Mappings)
		}
	}
	return bytes
}

// apply gives the first period the binary itself, and each other one a copy of it and of its samples' spaces.
func apply(b *batch.Batch, binary uint32, periods []period, room int) (used int) {
	for _, s := range periods[0].symbols {
		if size := symbolBytes + len(s.Name); used+size <= room {
			b.Binaries[binary].Symbols, used = append(b.Binaries[binary].Symbols, s), used+size
		}
	}
	if len(periods) > 1 {
		used = bytesOf(b, periods)
	}
	for _, p := range periods[1:] {
		b.Binaries = append(b.Binaries, &batch.Binary{Path: b.Binaries[binary].Path, Origin: batch.Origin_ORIGIN_ANONYMOUS, Symbols: p.symbols})
		copies := map[uint32]uint32{}
		for _, u := range p.uses {
			index := &b.Samples.Spaces[u.sample]
			if _, copied := copies[*index]; !copied {
				space := proto.CloneOf(b.Spaces[*index])
				for _, m := range space.Mappings {
					if m.Binary == binary {
						m.Binary = uint32(len(b.Binaries) - 1)
					}
				}
				copies[*index], b.Spaces = uint32(len(b.Spaces)), append(b.Spaces, space)
			}
			*index = copies[*index]
		}
	}
	return used
}
