// Package cpython reads the frames of CPython 3.9 to 3.14.
//
// A sample holds only the C frames of the evaluation loop, so the Python frames are read from the running process just
// afterwards. threads.go finds the thread's state, chain.go reads its frames, code.go names them, and fit.go decides
// which of them belong to the sample.
package cpython

import (
	"fmt"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/internal/format/language"
)

const evaluationLoop = "_PyEval_EvalFrameDefault"

// Runtime is CPython, as a program or as a library.
type Runtime struct{}

// Language implements [runtimes.Runtime].
func (Runtime) Language() language.Language { return language.Python }

// Recognizes implements [runtimes.Runtime].
func (Runtime) Recognizes(binary runtimes.Binary) bool {
	return exports(binary, "PyEval_EvalFrameEx") || exports(binary, evaluationLoop)
}

// Attach implements [runtimes.Runtime].
func (Runtime) Attach(process *runtimes.Process) (runtimes.Reader, error) {
	minor, err := minorVersion(process)
	if err != nil {
		return nil, err
	}
	all, err := layouts()
	if err != nil {
		return nil, err
	}
	l, known := all[layoutKey(minor, process.Arch)]
	if !known {
		return nil, unsupported("Python 3.%d on this architecture", minor)
	}
	runtime, hasRuntime := process.Binary.Symbol("_PyRuntime")
	loop, hasLoop := process.Binary.Symbol(evaluationLoop)
	// Py_TRACE_REFS puts two more words at the start of each object.
	if !hasRuntime || !hasLoop || exports(process.Binary, "PyModule_Create2TraceRefs") {
		return nil, unsupported("this build of Python 3.%d", minor)
	}
	if minor >= firstDescribed {
		if err := l.describe(process.Memory, runtime.Address); err != nil {
			return nil, err
		}
	}
	const thumbBit = 1
	start := loop.Address &^ thumbBit
	var interpreter addresses
	interpreter.start, interpreter.limit = process.Binary.Extent()
	return newReader(process, &l, runtime.Address, addresses{start, start + loop.Size}, interpreter), nil
}

func minorVersion(process *runtimes.Process) (uint64, error) {
	const (
		newest       = 14
		finalRelease = 0xf
	)
	symbol, ok := process.Binary.Symbol("Py_Version")
	switch {
	case ok:
	// Py_Version came with 3.11. Earlier versions are told by a function that each added.
	case exports(process.Binary, "PyIter_Send"):
		return 10, nil
	case exports(process.Binary, "PyFrame_GetBack"):
		return 9, nil
	default:
		return 0, unsupported("Python before 3.9")
	}
	version := process.Memory.Uint(symbol.Address, 4)
	major, minor, level := version>>24, version>>16&0xff, version>>4&0xf
	switch err := process.Memory.TakeErr(); {
	case err != nil:
		return 0, err
	case major != 3 || minor < firstWithInlinedCalls || minor > newest:
		return 0, unsupported("Python %d.%d", major, minor)
	case level != finalRelease:
		return 0, unsupported("a pre-release of Python 3.%d", minor)
	}
	return minor, nil
}

func exports(binary runtimes.Binary, name string) bool {
	_, ok := binary.Symbol(name)
	return ok
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s is %w", fmt.Sprintf(format, args...), runtimes.ErrUnsupported)
}

// addresses is a range that leaves out its limit.
type addresses struct{ start, limit uint64 }

func (a addresses) contain(address uint64) bool { return a.start <= address && address < a.limit }
