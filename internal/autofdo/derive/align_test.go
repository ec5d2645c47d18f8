package derive

import (
	"math/rand/v2"
	"strings"
	"testing"
)

// bodyOf has a letter for each line: a dot for code, a space for none, and else the function that it calls.
func bodyOf(lines string) body {
	b := body{}
	for offset, letter := range lines {
		if letter != ' ' {
			b[int16(offset)] = &sourceLine{blocks: 1}
		}
		if letter != ' ' && letter != '.' {
			b[int16(offset)].callees = []string{string(letter)}
		}
	}
	return b
}

func TestAlign(t *testing.T) {
	for _, test := range []struct{ name, old, current, want string }{
		{"unchanged", ". a.b .", ". a.b .", ". a.b ."},
		{"comments at the top", "..a.b ..", ".  .a.b ..", ".  .a.b .."},
		{"comments, and no calls", ".... . ..", ".    ... . ..", ".    ... . .."},
		{"a new statement", ".a.b.c.", ".a.xb.c.", ".a. b.c."},
		{"a deleted statement", ".a.xb.c.", ".a.b.c.", ".a.b.c."},
		{"two edits", ".a.b.c.d.e.", ".  a.b.c.e.", ".  a.b.c.e."},
		{"lines that optimization lost", "...a.... b..", ". .a. .. b .", "...a.... b.."},
		{"one call changed", ".a.b.c.", ".a.x.c.", ".a.b.c."},
		{"all calls changed", ".a.b.c.", ".x.y.z.", ""},
		{"a stub", ".a..b...c...", "..", ""},
	} {
		got := []byte(strings.Repeat(" ", 20))
		for from, to := range align(bodyOf(test.old), bodyOf(test.current), true, true) {
			got[to] = test.old[from]
		}
		if text := strings.TrimRight(string(got), " "); text != test.want {
			t.Errorf("%s: the old lines became %q, want %q", test.name, text, test.want)
		}
	}
}

func TestAlignFindsInsertedLinesThroughNoise(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var right, all float64
	for range 100 {
		old := []byte{'.'}
		for range 60 {
			old = append(old, "      .......abcdefg"[random.IntN(20)])
		}
		at, added := 1+random.IntN(60), random.IntN(5)
		current := []byte(string(old[:at]) + strings.Repeat(" ", added) + string(old[at:]))
		for range 4 {
			current[1+random.IntN(60)] = " ."[random.IntN(2)]
		}
		moved := align(bodyOf(string(old)), bodyOf(string(current)), true, true)
		for line := range bodyOf(string(old)) {
			want := line
			if int(line) >= at {
				want += int16(added)
			}
			if all++; moved[line] == want {
				right++
			}
		}
	}
	if right/all < 0.98 {
		t.Errorf("%.3f of the lines found their place", right/all)
	}
}

func TestPlainNames(t *testing.T) {
	for name, want := range map[string]string{
		"parse.isra.0": "parse", "puts@plt": "puts", "tw<int>": "tw", "_ZL2twIiET_S0_": "tw",
		"_ZN12_GLOBAL__N_13Box4sizeB5cxx11Ev": "size", "_ZZ4mainENKUlvE_clEv": "operator()", "_ZN1AltERKS_": "operator<",
	} {
		if got := plainName(name); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
