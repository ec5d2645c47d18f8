package symtab

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func TestLaterSymbolsCoverEarlierOnes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var table Table
		var want [100]string
		for i := range random.IntN(12) {
			start, size := random.Uint64N(70), random.Uint64N(30)
			table.Add(start, size, []byte(strconv.Itoa(i)))
			for address := range size {
				want[start+address] = strconv.Itoa(i)
			}
		}
		table.Seal()
		for address, name := range want {
			got := ""
			if i, ok := table.Find(uint64(address)); ok {
				_, _, got = table.Symbol(i)
			}
			if got != name {
				t.Fatalf("address %d is in %q, want %q", address, got, name)
			}
		}
	}
}

func TestAnyLineEndWillDo(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		kallsyms, err := ReadKallsyms(strings.NewReader("1000 T f" + end + "2000 T g" + end + "3000 T h"))
		if err != nil || kallsyms.tables[""] == nil || kallsyms.tables[""].Len() != 3 {
			t.Errorf("kallsyms with %q lacks a function: %v", end, err)
		}
		if table, err := ReadPerfMap(strings.NewReader("1000 20 f" + end + "2000 20 g" + end)); err != nil || table.Len() != 2 {
			t.Errorf("a perf map with %q lacks a function: %v", end, err)
		}
	}
}

func FuzzSymbolLists(f *testing.F) {
	f.Add("c0300000 T _stext\nc0300020 t f\nbf000c14 t g\t[virtio]\n")
	f.Add("1000 20 old\n0x1010 0x20 new code\n")
	f.Fuzz(func(t *testing.T, text string) {
		table, _ := ReadPerfMap(strings.NewReader(text))
		tables := []*Table{table}
		if kallsyms, err := ReadKallsyms(strings.NewReader(text)); err == nil {
			for _, table := range kallsyms.tables {
				tables = append(tables, table)
			}
		}
		for _, table := range tables {
			for i, end := 0, uint64(0); i < table.Len(); i++ {
				start, limit, _ := table.Symbol(i)
				if start < end || limit < start {
					t.Fatalf("symbol %d is from %#x to %#x, after %#x", i, start, limit, end)
				}
				end = limit
			}
		}
	})
}
