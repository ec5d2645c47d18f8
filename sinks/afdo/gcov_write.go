package afdo

import (
	"encoding/binary"
	"slices"
)

type gcovWriter struct {
	out     []byte
	format  Format
	indexOf map[Symbol]uint32
}

func (p *Profile) encodeGcov(format Format) []byte {
	w := &gcovWriter{out: []byte(gcovMagic), format: format, indexOf: map[Symbol]uint32{}}
	if format == Gcov3 {
		w.u32(3, 0)
		w.writeSummary(p.summary())
	} else {
		w.u32(2, 0)
	}
	w.section(tagNames, func() { w.writeNames(p.symbols()) })
	w.section(tagFunctions, func() { w.writeFunctions(p) })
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
	// GCC cannot use name 0.
	symbols = slices.Insert(symbols, 0, Symbol{})
	w.u32(uint32(len(symbols)))
	for i, symbol := range symbols {
		w.indexOf[symbol] = uint32(i)
		w.text(symbol.Name)
		if file, known := slices.BinarySearch(files, symbol.File); known {
			w.u32(uint32(file))
		} else if w.format == Gcov3 {
			w.u32(unknownFile)
		}
	}
}

func (w *gcovWriter) writeFunctions(p *Profile) {
	w.u32(uint32(len(p.Functions)))
	for _, symbol := range sortedKeys(p.Functions, Symbol.compare) {
		function := p.Functions[symbol]
		w.u64(function.Head)
		if w.format == Gcov3 {
			w.u64(function.Timestamp)
		}
		w.writeInstance(symbol, &function.Instance)
	}
}

func (w *gcovWriter) writeInstance(symbol Symbol, in *Instance) {
	w.u32(w.indexOf[symbol], uint32(len(in.Positions)), uint32(len(in.Inlined)))
	for _, location := range sortedKeys(in.Positions, Location.compare) {
		position := in.Positions[location]
		w.u32(location.packed(), uint32(len(position.Targets)))
		w.u64(position.Count)
		for _, target := range sortedKeys(position.Targets, Symbol.compare) {
			w.u32(indirectCallKind)
			w.u64(uint64(w.indexOf[target]), position.Targets[target])
		}
	}
	for _, site := range sortedKeys(in.Inlined, Callsite.compare) {
		w.u32(site.packed())
		w.writeInstance(site.Callee, in.Inlined[site])
	}
}
