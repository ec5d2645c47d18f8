package hotspot

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	maxTableEntries = 4096 // The longest table has about 850.
	maxEntryBytes   = 128
	entriesPerRead  = 64
	maxNameBytes    = 64 // Longer than any name that we look up.
)

// tables holds what HotSpot exports for debuggers, from vmStructs.cpp.
type tables struct {
	// fields has the offset of each "Type::_field", or its address if it is static.
	fields    map[string]uint64
	sizes     map[string]uint64
	constants map[string]uint64
}

func readTables(process *runtimes.Process) (*tables, error) {
	t := &tables{map[string]uint64{}, map[string]uint64{}, map[string]uint64{}}
	fields, err := readTable(process, "Struct", []string{"TypeName", "FieldName"}, []string{"Offset", "Address"})
	if err != nil {
		return nil, err
	}
	for _, row := range fields {
		t.fields[row.names[0]+"::"+row.names[1]] = cmp.Or(row.values[1], row.values[0])
	}
	types, err := readTable(process, "Type", []string{"TypeName"}, []string{"Size"})
	if err != nil {
		return nil, err
	}
	for _, row := range types {
		t.sizes[row.names[0]] = row.values[0]
	}
	constants, err := readTable(process, "IntConstant", []string{"Name"}, []string{"Value"})
	if err != nil {
		return nil, err
	}
	for _, row := range constants {
		t.constants[row.names[0]] = uint64(uint32(row.values[0]))
	}
	return t, nil
}

type tableRow struct {
	names  []string
	values []uint64
}

// readTable returns some columns of the table gHotSpotVM<kind>s, which ends at a row with no name.
func readTable(process *runtimes.Process, kind string, nameColumns, valueColumns []string) ([]tableRow, error) {
	memory, exported := process.Memory, true
	variable := func(suffix string) uint64 {
		symbol, found := process.Binary.Symbol("gHotSpotVM" + kind + suffix)
		if exported = exported && found; !found {
			return 0
		}
		return memory.Word(symbol.Address)
	}
	address, stride := variable("s"), variable("EntryArrayStride")
	var columns []field
	for _, column := range slices.Concat(nameColumns, valueColumns) {
		columns = append(columns, field{variable("Entry" + column + "Offset"), wordBytes})
	}
	switch err := memory.TakeErr(); {
	case err != nil:
		return nil, err
	case !exported || stride > maxEntryBytes:
		return nil, fmt.Errorf("HotSpot with other tables is %w", runtimes.ErrUnsupported)
	case address == 0 || stride == 0:
		return nil, runtimes.ErrNotReady // The library's constructors have not run.
	}

	var rows []tableRow
	entries := make([]byte, entriesPerRead*stride)
	for ; len(rows) < maxTableEntries && memory.Read(address, entries); address += uint64(len(entries)) {
		var cells [][]uint64
		for entry := range slices.Chunk(entries, int(stride)) {
			if columns[0].of(entry) == 0 {
				break
			}
			row := make([]uint64, len(columns))
			for i, column := range columns {
				row[i] = column.of(entry)
			}
			cells = append(cells, row)
		}
		rows = append(rows, readNames(memory, cells, len(nameColumns))...)
		if len(cells) < entriesPerRead {
			break
		}
	}
	return rows, memory.TakeErr()
}

// readNames follows the pointers in the first columns of each row, all in one read.
func readNames(memory *runtimes.Memory, cells [][]uint64, nameColumns int) []tableRow {
	var spans []runtimes.Span
	texts := map[uint64][]byte{}
	for _, row := range cells {
		for _, address := range row[:nameColumns] {
			if texts[address] == nil {
				texts[address] = make([]byte, maxNameBytes)
				spans = append(spans, runtimes.Span{Address: address, Into: texts[address]})
			}
		}
	}
	if len(spans) == 0 || !memory.ReadSpans(spans) {
		return nil
	}
	rows := make([]tableRow, len(cells))
	for i, row := range cells {
		rows[i].values = row[nameColumns:]
		for _, address := range row[:nameColumns] {
			name, _, _ := bytes.Cut(texts[address], []byte{0})
			rows[i].names = append(rows[i].names, string(name))
		}
	}
	return rows
}
