package afdo

import (
	"encoding/binary"
	"slices"
)

// firstName is the number of the first symbol in a file. GCC cannot use name 0.
const firstName = 1

type gcovWriter struct {
	out    []byte
	format Format
}

func (p *sortedProfile) encodeGcov(format Format) []byte {
	const usualSymbolBytes = 128
	size := 2*workingSetBytes + usualSymbolBytes*len(p.symbols)
	p.root.walk(func(in *sortedInstance) {
		size += 4 + minInstanceBytes + minPositionBytes*len(in.positions) + targetRecordBytes*len(in.targets)
	})
	w := &gcovWriter{out: append(make([]byte, 0, size), gcovMagic...), format: format}
	if format == Gcov3 {
		w.u32(3, 0)
		w.writeSummary(p.summary())
	} else {
		w.u32(2, 0)
	}
	w.section(tagNames, func() { w.writeNames(p.symbols) })
	w.section(tagFunctions, func() { w.writeFunctions(p.root.inlined) })
	w.section(tagModules, func() { w.u32(0) })
	w.section(tagWorkingSet, func() { w.out = append(w.out, make([]byte, workingSetBytes)...) })
	return w.out
}

func (w *gcovWriter) u32(values ...uint32) {
	for _, value := range values {
		w.out = binary.LittleEndian.AppendUint32(w.out, value)
	}
}

func (w *gcovWriter) u64(values ...uint64) {
	for _, value := range values {
		w.out = binary.LittleEndian.AppendUint64(w.out, value)
	}
}

func (w *gcovWriter) text(text string) {
	w.u32(uint32(len(text) + 1))
	w.out = append(append(w.out, text...), 0)
}

func (w *gcovWriter) section(tag uint32, fill func()) {
	w.u32(tag, 0)
	start := len(w.out)
	fill()
	binary.LittleEndian.PutUint32(w.out[start-4:], uint32((len(w.out)-start+3)/4))
}

func (w *gcovWriter) writeSummary(s summary) {
	w.u32(tagSummary)
	w.u64(s.total, s.maxCount, s.maxHead, s.positions, s.functions, uint64(len(s.rows)))
	for _, row := range s.rows {
		w.u32(row.cutoff)
		w.u64(row.minCount, row.positions)
	}
}

func (w *gcovWriter) writeNames(symbols []Symbol) {
	var files []string
	if w.format == Gcov3 {
		for _, symbol := range symbols {
			if symbol.File != "" {
				files = append(files, symbol.File)
			}
		}
		slices.Sort(files)
		files = slices.Compact(files)
		w.u32(uint32(len(files)))
		for _, file := range files {
			w.text(file)
		}
	}
	symbols = slices.Concat(make([]Symbol, firstName), symbols)
	w.u32(uint32(len(symbols)))
	for _, symbol := range symbols {
		w.text(symbol.Name)
		if file, known := slices.BinarySearch(files, symbol.File); known {
			w.u32(uint32(file))
		} else if w.format == Gcov3 {
			w.u32(unknownFile)
		}
	}
}

func (w *gcovWriter) writeFunctions(functions []keyed[*sortedInstance]) {
	w.u32(uint32(len(functions)))
	for _, function := range functions {
		w.u64(function.value.head)
		if w.format == Gcov3 {
			w.u64(function.value.timestamp)
		}
		w.writeInstance(function.symbol, function.value)
	}
}

func (w *gcovWriter) writeInstance(symbol uint32, in *sortedInstance) {
	w.u32(firstName+symbol, uint32(len(in.positions)), uint32(len(in.inlined)))
	targets := in.targets
	for _, position := range in.positions {
		n := 0
		for n < len(targets) && targets[n].location == position.location {
			n++
		}
		w.u32(position.location, uint32(n))
		w.u64(position.value)
		for _, target := range targets[:n] {
			w.u32(indirectCallKind)
			w.u64(uint64(firstName+target.symbol), target.value)
		}
		targets = targets[n:]
	}
	for _, site := range in.inlined {
		w.u32(site.location)
		w.writeInstance(site.symbol, site.value)
	}
}
