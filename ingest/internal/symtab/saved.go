package symtab

import (
	"bytes"
	"encoding/gob"
)

// savedKallsyms is a [Kallsyms] as gob takes it.
type savedKallsyms struct {
	Tables  map[string]savedTable
	Anchors map[string]uint64
}

type savedTable struct {
	// Symbols has two words for each: its start, and then its size above the place of its name.
	Symbols []uint64
	Names   []byte
}

// Save returns the list in a form that is much quicker to read than its text. It is for a cache that checks what it gives back.
func (k *Kallsyms) Save() []byte {
	saved := savedKallsyms{map[string]savedTable{}, k.anchors}
	for module, table := range k.tables {
		words := make([]uint64, 0, 2*len(table.symbols))
		for _, s := range table.symbols {
			words = append(words, s.start, uint64(s.size)<<32|uint64(s.name))
		}
		saved.Tables[module] = savedTable{words, table.names}
	}
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(saved) // It has only types that gob takes.
	return encoded.Bytes()
}

// LoadKallsyms reads what [Kallsyms.Save] returned.
func LoadKallsyms(data []byte) (*Kallsyms, error) {
	var saved savedKallsyms
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&saved); err != nil {
		return nil, err
	}
	k := &Kallsyms{tables: map[string]*Table{}, anchors: saved.Anchors}
	for module, from := range saved.Tables {
		table := &Table{symbols: make([]symbol, len(from.Symbols)/2), names: from.Names}
		for i := range table.symbols {
			sizeAndName := from.Symbols[2*i+1]
			table.symbols[i] = symbol{from.Symbols[2*i], uint32(sizeAndName >> 32), uint32(sizeAndName)}
		}
		k.tables[module] = table
	}
	return k, nil
}
