package elfimage_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const moduleSource = `
	.section .init.text, "ax"
setup:	.fill 8, 1, 1
	.text
first:	.fill 20, 1, 2
	.section .text.hot, "ax"
	.balign 16
	.fill 4, 1, 3
hot:	.fill 4, 1, 4
	.section .debug_addr, ""
	.long first + 1, hot, setup
`

func assembleModule(t testing.TB) []byte {
	t.Helper()
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "m.s"), []byte(moduleSource), 0o600); err != nil {
		t.Fatal(err)
	}
	testenv.Run(t, folder, testenv.Program(t, "gcc"), "-c", "m.s")
	data, err := os.ReadFile(filepath.Join(folder, "m.o"))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestModuleIsPlacedAsTheKernelLoadsIt(t *testing.T) {
	image, err := elfimage.Parse(assembleModule(t))
	if err != nil {
		t.Fatal(err)
	}
	got, err := image.SectionData(".debug_addr")
	if want := []byte{1, 0, 0, 0, 36, 0, 0, 0, 40, 0, 0, 0}; err != nil || !bytes.Equal(got, want) {
		t.Errorf("the relocated addresses are %v, %v; want %v", got, err, want)
	}
	if code := image.Loaded(36); !bytes.Equal(code, []byte{4, 4, 4, 4}) {
		t.Errorf("the code at hot is %v", code)
	}
}

func FuzzModule(f *testing.F) {
	f.Add(assembleModule(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		before := bytes.Clone(data)
		image, err := elfimage.Parse(data)
		if err != nil {
			return
		}
		_, _ = image.SectionData(".debug_addr")
		for _, code := range image.Code() {
			image.Loaded(elfimage.Address(code[0]))
		}
		if image.HasUnplacedCode(); !bytes.Equal(data, before) {
			t.Error("relocating wrote to the file")
		}
	})
}
