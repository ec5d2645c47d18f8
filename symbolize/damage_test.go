package symbolize

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/symbolize/internal/dwarf"
	"github.com/fleetprof/fleetprof/symbolize/internal/index"
)

func TestDamageCostsOnlyItsPart(t *testing.T) {
	dir := build(t, "g++ -g -o full"+sources, "objcopy --compress-debug-sections=zlib full packed")
	full := filepath.Join(dir, "full")
	burn, other := symbolOf(t, full, burnSymbol), symbolOf(t, full, "_ZN4demo5otherEj")
	for _, c := range []struct {
		from, section string
		offset        uint64
		patch         []byte
		problem       string
		// The second unit, of demo::other, is still read.
		keepsOther bool
	}{
		{"full", ".debug_info", 4, []byte{9}, "DWARF version 9", true},
		{"full", ".debug_info", 0, []byte{0xff, 0xff, 0xff, 0x7f}, "past the end", false},
		{"full", ".debug_info", 12, []byte{0xff, 0x7f}, "unknown abbreviation", true},
		{"full", ".debug_line", 4, []byte{9}, "line table", true},
		{"packed", ".debug_info", 8, []byte{0, 0, 0, 0, 1}, "claims to expand", false},
		{"packed", ".debug_info", 100, bytes.Repeat([]byte{0xff}, 8), "decompressing section .debug_info", false},
	} {
		damaged := filepath.Join(t.TempDir(), "damaged")
		overwrite(t, filepath.Join(dir, c.from), damaged, c.section, c.offset, c.patch)
		m := open(t, damaged)
		if got := chain(m, burn.Value+burn.Size-1); got != "demo::burn" {
			t.Errorf("%s: got %q", c.problem, got)
		}
		if got := chains(m, other); c.keepsOther != (len(got) > 1) {
			t.Errorf("%s: the other unit gives %q", c.problem, got)
		}
		wantProblem(t, m, c.problem)
		wantProblem(t, m, damaged)
		wantInlining(t, open(t, damaged, full), full)
	}
}

func TestAbsentCompanions(t *testing.T) {
	const gcc = "g++ -g -o app" + sources
	for problem, commands := range map[string][]string{
		"needs the supplementary file": {gcc, "cp app twin", "dwz -m common app twin", "rm common"},
		"2 of 2 split units":           {gcc + "-gsplit-dwarf", "cp app first", gcc + "-gsplit-dwarf -O1", "mv first app"}, // The .dwo files are stale.
	} {
		app := filepath.Join(build(t, commands...), "app")
		m, burn := open(t, app), symbolOf(t, app, burnSymbol)
		if frames := m.Frames(nil, Address(burn.Value)); len(frames) == 0 || frames[len(frames)-1].Function != "demo::burn" || frames[0].Line == 0 {
			t.Errorf("%s: got %+v", problem, frames)
		}
		wantProblem(t, m, problem)
	}
}

func TestFileCutShortWhileInUse(t *testing.T) {
	dir, _ := buildPair(t, "")
	full := filepath.Join(dir, "full")
	m, burn := open(t, full), symbolOf(t, full, burnSymbol)
	must(0, os.Truncate(full, 100))
	if got := chain(m, burn.Value); got != "" {
		t.Errorf("got %q", got)
	}
	wantProblem(t, m, full)
}

// FuzzFiles patches one section, or the headers, of a real file, and reads it with every parser that we have.
func FuzzFiles(f *testing.F) {
	const gcc = "g++ -g" + sources
	dir := build(f, gcc+"-o gcc5", gcc+"-o gcc4 -gdwarf-4 -gz -flto", gcc+"-o split -gsplit-dwarf -gdwarf-4", "dwp -e split -o split.dwp",
		"cp gcc5 dwz; cp gcc5 twin", "dwz -5 -m common dwz twin", "xz -k twin", "objcopy -S --add-section .gnu_debugdata=twin.xz twin mini",
		"clang++-19 -g -ffunction-sections -o clang"+sources, "go build -ldflags=-s -o go hello.go")
	var sets [][]*elfimage.Image // The first of each set is the one to patch.
	for _, names := range [][]string{{"gcc5"}, {"gcc4"}, {"clang"}, {"mini"}, {"dwz", "common"}, {"common", "dwz"}, {"split", "split.dwp"}, {"split.dwp", "split"}, {"go"}} {
		var set []*elfimage.Image
		for _, name := range names {
			set = append(set, imageOf(f, filepath.Join(dir, name)))
		}
		sets = append(sets, set)
	}
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		f.Add(uint8(random.Uint32()), uint8(random.Uint32()), random.Uint32(), []byte{byte(random.Uint32()), byte(random.Uint32())})
	}
	f.Fuzz(func(t *testing.T, set, section uint8, offset uint32, patch []byte) {
		images := slices.Clone(sets[int(set)%len(sets)])
		data, s := bytes.Clone(images[0].Bytes()), images[0].Sections[int(section)%len(images[0].Sections)]
		if target := data[min(s.Offset, uint64(len(data))):]; s.FileSize > 0 && len(target) > 0 {
			copy(target[uint64(offset)%min(s.FileSize, uint64(len(target))):], patch)
		} else { // The ELF header, or the section headers at the end.
			copy(data[(len(data)-2048+int(offset%2560))%len(data):], patch)
		}
		var err error
		if images[0], err = elfimage.Parse(data); err == nil {
			readEverything(t, images)
		}
	})
}

func readEverything(t *testing.T, images []*elfimage.Image) {
	m := &Module{}
	var splits []file
	for _, image := range images {
		image.DebugLink()
		dwarf.Skeletons(image)
		_, _ = dwarf.SplitIDs(image)
		f := file{describe("", image), image}
		switch f.BuildID = ownID(image); f.Kind {
		case KindSplit:
			splits = append(splits, f)
		case KindSupplement:
			m.supplements = append(m.supplements, f)
		default:
			m.files = append(m.files, f)
		}
	}
	m.loaded.Store(must(index.Open(m.buildIndex(splits))))
	for _, f := range m.files {
		for _, code := range f.image.Code() {
			for i := range uint64(100) {
				address := Address(code[0] + (code[1]-code[0])/100*i)
				for _, frame := range m.Frames(nil, address) {
					if frame.Function == "" || !utf8.ValidString(frame.Function+frame.SystemName+frame.File+frame.DeclFile) {
						t.Errorf("%#x: %+v", address, frame)
					}
				}
				m.PhysicalName(address)
				m.Ranges(address)
				m.Compiler(address)
			}
		}
	}
}
