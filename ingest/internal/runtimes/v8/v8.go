// Package v8 reads the JavaScript frames of Node.js.
//
// V8 keeps a frame pointer in all its frames, and the stack copy holds each frame's function, so the stack is that of
// the sampled instant. Only names and position tables are read later, from a heap that the collector may have changed.
// So each object's type is checked, and all that is cached is checked against its object in each sample.
package v8

import (
	"fmt"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/internal/format/language"
)

// Runtime is V8, as Node.js builds it.
type Runtime struct{}

// Language implements [runtimes.Runtime].
func (Runtime) Language() language.Language { return language.JavaScript }

// Recognizes implements [runtimes.Runtime].
func (Runtime) Recognizes(binary runtimes.Binary) bool {
	_, found := binary.Symbol(constantPrefix + "HeapObjectTag")
	return found
}

// Attach implements [runtimes.Runtime].
func (Runtime) Attach(process *runtimes.Process) (runtimes.Reader, error) {
	arch := architectures[process.Arch]
	if arch == nil {
		return nil, fmt.Errorf("V8 on this architecture is %w", runtimes.ErrUnsupported)
	}
	layout, err := readLayout(process)
	if err != nil {
		return nil, err
	}
	builtins, err := findBuiltins(process, arch)
	if err != nil {
		return nil, err
	}
	r := newReader(process.Memory, arch, layout, builtins)
	r.binary.start, r.binary.limit = process.Binary.Extent()
	return r, nil
}
