// Package hotspot reads Java's frames from the HotSpot virtual machine, by the tables in which it describes itself.
//
// All that is particular to a sample lies in its registers and its stack copy. The process is read only for what
// lasts: the code cache, and the names and line tables of methods.
package hotspot

import (
	"fmt"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/internal/format/language"
)

const wordBytes = 8

// Runtime is HotSpot.
type Runtime struct{}

// Language returns Java, also for the other languages that compile to its bytecode.
func (Runtime) Language() language.Language { return language.Java }

// YoungFor implements [runtimes.Lasting]. A quarter of a second waits on average, which is then about 1% of a process's samples.
func (Runtime) YoungFor() time.Duration { return 20 * time.Second }

// Recognizes reports whether a binary is libjvm.
func (Runtime) Recognizes(binary runtimes.Binary) bool {
	_, found := binary.Symbol("gHotSpotVMStructs")
	return found
}

// Attach reads the layout of the virtual machine's structures, and finds its code.
func (Runtime) Attach(process *runtimes.Process) (runtimes.Reader, error) {
	cpu, known := processors[process.Arch]
	if !known {
		return nil, fmt.Errorf("HotSpot on this architecture is %w", runtimes.ErrUnsupported)
	}
	tables, err := readTables(process)
	if err != nil {
		return nil, err
	}
	layout, err := newLayout(tables, process.Memory)
	if err != nil {
		return nil, err
	}
	code, err := findCodeCache(layout, process.Memory)
	if err != nil {
		return nil, err
	}
	return newReader(cpu, layout, code, process.Memory), nil
}
