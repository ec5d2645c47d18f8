package cpython

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/runtimetest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// exported is a binary that has only some names.
type exported struct {
	runtimes.Binary
	addresses map[string]uint64
}

func (e exported) Symbol(name string) (runtimes.Symbol, bool) {
	address, ok := e.addresses[name]
	return runtimes.Symbol{Address: address}, ok
}

func TestUnknownBuildsAreRefusedByName(t *testing.T) {
	const versionAt, runtimeAt = 0x1000, 0x2000
	described := func(cookie string, words ...uint64) []byte {
		data := []byte(cookie)
		for _, word := range words {
			data = binary.LittleEndian.AppendUint64(data, word)
		}
		return append(data, make([]byte, 1024)...)
	}
	for _, c := range []struct {
		want    string
		version uint32
		names   []string
		runtime []byte
		arch    batch.Arch
	}{
		{want: "Python before 3.9"},
		{want: "Python 3.15", version: 0x030f00f0},
		{want: "Python 4.12", version: 0x040c00f0},
		{want: "a pre-release of Python 3.14", version: 0x030e00b1},
		{want: "Python 3.12 on this architecture", version: 0x030c00f0, arch: batch.Arch_ARCH_X86},
		{want: "this build of Python 3.10", names: []string{"PyIter_Send", "PyModule_Create2TraceRefs"}},
		{want: "this build of Python 3.13", version: 0x030d00f0, runtime: described("nocookie")},
		{want: "this build of Python 3.13", version: 0x030d00f0, runtime: described("xdebugpy", 0, 0, 0, 0, 1<<40)},
		{want: "free-threaded Python 3.14", version: 0x030e00f0, runtime: described("xdebugpy", 0, 1)},
	} {
		file := exported{addresses: map[string]uint64{evaluationLoop: 1, "_PyRuntime": runtimeAt}}
		for _, name := range c.names {
			file.addresses[name] = 1
		}
		if c.version != 0 {
			file.addresses["Py_Version"] = versionAt
		}
		memory := runtimes.NewMemory(runtimetest.Image{versionAt: binary.LittleEndian.AppendUint32(nil, c.version), runtimeAt: c.runtime}, 8)
		memory.Allow(runtimes.AttachAllowance)
		_, err := Runtime{}.Attach(&runtimes.Process{Arch: max(c.arch, batch.Arch_ARCH_X86_64), Binary: file, Memory: memory})
		if !errors.Is(err, runtimes.ErrUnsupported) || err.Error() != c.want+" is not supported" {
			t.Errorf("got %v, want %s refused", err, c.want)
		}
	}
}

func TestDecode(t *testing.T) {
	for _, c := range []struct {
		data  string
		width int
		want  string
	}{
		{"gr\xf6\xdfe", 1, "größe"},
		{"/\x00\xe9\xdc", 2, "/\xe9"},
		{"\x0d\xf4\x01\x00\xff\xff\xff\xff", 4, "🐍\ufffd"},
		{"a" + strings.Repeat("\xe9", 1000), 1, "a" + strings.Repeat("é", 511)},
	} {
		if got := decode([]byte(c.data), c.width); got != c.want {
			t.Errorf("decode(%q, %d) = %q, want %q", c.data, c.width, got, c.want)
		}
	}
}
