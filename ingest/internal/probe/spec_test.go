package probe

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func FuzzEventNames(f *testing.F) {
	pmus := filepath.Join(f.TempDir(), "devices")
	if err := os.CopyFS(pmus, fstest.MapFS{
		"cpu/type":         {Data: []byte("4\n")},
		"cpu/format/event": {Data: []byte("config:0-7,32-35\n")},
		"cpu/format/umask": {Data: []byte("config:8-15\n")},
		"cpu/events/taken": {Data: []byte("event=0xc4,umask=0x20\n")},
	}); err != nil {
		f.Fatal(err)
	}
	for _, taken := range []string{"r20c4", "cpu/event=0xc4,umask=0x20/pp", "cpu/taken/:u"} {
		if s, err := parseSpec(taken, pmus); err != nil || s.attr.Config != 0x20c4 {
			f.Fatalf("%s gives %+v, %v", taken, s, err)
		}
		f.Add(taken)
	}
	for _, seed := range []string{"CPU-Cycles:uk, faults", "cycles:pppp", "cpu/event=0x1000/", "cpu/config2=1,", "//", "r", "cpu-clock:u"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		for _, text := range splitEvents(list) {
			s, err := parseSpec(text, pmus)
			if err != nil {
				continue
			}
			// The name that the fleet shows must mean the same event when it is typed again.
			s.describe(s.attr)
			if again, err := parseSpec(s.event.Name, pmus); err != nil || again.attr != s.attr || strings.Trim(s.modifiers, "ukp") != "" {
				t.Errorf("%q is shown as %q, which gives %+v, %v", text, s.event.Name, again, err)
			}
		}
	})
}
