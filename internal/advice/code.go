package advice

import (
	"path"
	"strings"

	"github.com/fleetprof/fleetprof/internal/format/language"
)

// Code is a kind of code, as far as advice depends on it.
type Code uint8

// The kinds of code.
const (
	// Native is C, C++, or code of which we know nothing.
	Native Code = iota
	Go
	Rust
	JIT
	VDSO
	// Python's frames are read from the heap. Those of any other Runtime lie on the stack.
	Python
	Runtime
)

// CodeOf tells the kind of a frame's code from the path of its binary and its source file, which may be empty.
// If neither tells, it calls compiledFrom for "go" or "rust", from the binary itself.
func CodeOf(binary, source string, compiledFrom func() string) Code {
	name := path.Base(binary)
	switch extension := path.Ext(source); {
	case binary == "[vdso]":
		return VDSO
	case binary == pythonBinary:
		return Python
	case language.OfBinary(binary) != nil:
		return Runtime
	case strings.HasPrefix(binary, "//"), strings.HasPrefix(binary, "[anon"), strings.HasPrefix(binary, "/memfd:"), strings.HasPrefix(binary, "/dev/zero"),
		binary == "[heap]", strings.HasPrefix(name, "jitted-"), strings.HasPrefix(name, "perf-") && path.Ext(name) == ".map", strings.Contains(name, "_jit_"):
		return JIT
	case extension == ".go":
		return Go
	case extension == ".rs":
		return Rust
	case extension == ".c", extension == ".cc", extension == ".cpp": // A Go or Rust program may hold C too.
		return Native
	}
	return map[string]Code{"go": Go, "rust": Rust}[compiledFrom()]
}
