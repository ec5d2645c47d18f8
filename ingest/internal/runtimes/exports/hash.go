package exports

import (
	"debug/elf"
	"iter"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

// maxChain bounds the symbols of one bucket. Linkers aim at two or three.
const maxChain = 1024

// Symbol looks up a name that the file defines and exports.
func (b *Binary) Symbol(name string) (runtimes.Symbol, bool) {
	candidates, l := b.gnuChain, b.layout
	if b.tags[elf.DT_GNU_HASH] == 0 {
		candidates = b.sysvChain
	}
	for index := range candidates(name) {
		entry := b.read(b.tags[elf.DT_SYMTAB]+index*uint64(l.symbolBytes), uint64(l.symbolBytes))
		if entry == nil {
			break
		}
		section := elf.SectionIndex(le.Uint16(entry[l.symbolIn:]))
		if section == elf.SHN_UNDEF || elf.ST_TYPE(entry[l.symbolInfo]) == elf.STT_TLS ||
			string(b.read(b.tags[elf.DT_STRTAB]+uint64(le.Uint32(entry)), uint64(len(name))+1)) != name+"\x00" {
			continue
		}
		symbol := runtimes.Symbol{Address: b.word(entry[l.symbolValue:]), Size: b.word(entry[l.symbolSize:])}
		if section != elf.SHN_ABS {
			symbol.Address += b.bias
		}
		return symbol, true
	}
	return runtimes.Symbol{}, false
}

// entry returns a 32-bit entry of a hash table, or 0.
func (b *Binary) entry(table, index uint64) uint64 {
	if data := b.read(table+4*index, 4); data != nil {
		return uint64(le.Uint32(data))
	}
	return 0
}

// gnuChain yields the symbols that have the hash of a name. The table is a header, a Bloom filter, the buckets and the
// symbols' hashes, whose lowest bit ends a chain.
func (b *Binary) gnuChain(name string) iter.Seq[uint64] {
	hash := uint32(5381)
	for _, c := range []byte(name) {
		hash = 33*hash + uint32(c)
	}
	return func(yield func(uint64) bool) {
		const headerBytes = 16
		header := b.read(b.tags[elf.DT_GNU_HASH], headerBytes)
		if header == nil || le.Uint32(header) == 0 {
			return
		}
		count, firstSymbol, filterWords := uint64(le.Uint32(header)), uint64(le.Uint32(header[4:])), uint64(le.Uint32(header[8:]))
		buckets := b.tags[elf.DT_GNU_HASH] + headerBytes + filterWords*b.layout.wordBytes
		first := b.entry(buckets, uint64(hash)%count)
		for index := first; first >= max(firstSymbol, 1) && index < first+maxChain; index++ {
			other := b.entry(buckets, count+index-firstSymbol)
			if other|1 == uint64(hash|1) && !yield(index) || other&1 != 0 {
				return
			}
		}
	}
}

// sysvChain yields the symbols in the bucket of a name. The table is two counts, the buckets, and each symbol's successor.
func (b *Binary) sysvChain(name string) iter.Seq[uint64] {
	var hash uint32
	for _, c := range []byte(name) {
		hash = hash<<4 + uint32(c)
		hash = (hash ^ hash>>24&0xf0) & 0x0fffffff
	}
	return func(yield func(uint64) bool) {
		table := b.tags[elf.DT_HASH]
		count := b.entry(table, 0)
		if table == 0 || count == 0 {
			return
		}
		index := b.entry(table, 2+uint64(hash)%count)
		for steps := 0; steps < maxChain && index != 0 && yield(index); steps++ {
			index = b.entry(table, 2+count+index)
		}
	}
}
