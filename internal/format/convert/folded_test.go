package convert

import (
	"fmt"
	"strings"
	"testing"
)

func TestFoldedAsToolsWriteIt(t *testing.T) {
	for _, c := range []struct{ text, warning string }{
		{"    main;    a 5\n\tmain ;\tb 7\n", ""},
		{"main;a 5.0\nmain;b 0.7e1\n", ""},
		{"main;a 30 5\nmain;b 0 7\nmain;gone 9 0\n", "two counts"},
		{"main;a 30 5\nmain;b 1.5 7\nmain;c 4", "cut short"},
		{"main;a 5\nWARNING: 3 stack traces could not be displayed.\nmain;b 7\n", "line 2 is no folded stack"},
		{"Attaching 2 probes...\n^C\nmain;a 5\nmain;b 7\n", "2 of its lines"},
		{"main;a 5\nmain;b 7\nTotal samples: 12\nWarning: lost 3\n", "line 3"},
		{"main;a 5\nmain;c\nmain;b 7\n", "line 2"},
	} {
		r := converted(t, c.text)
		same(t, r.sums("samples"), sums{"main;a": 5, "main;b": 7})
		r.warns(t, c.warning)
	}
}

func TestALeafMayEndInANumber(t *testing.T) {
	r := converted(t, "main;worker 1 5\nmain;idle 7\n")
	same(t, r.sums("samples"), sums{"main;worker 1": 5, "main;idle": 7})
	r.warns(t, "")
}

func TestFractionsKeepTheirTotal(t *testing.T) {
	var text strings.Builder
	for i := range 100 {
		fmt.Fprintf(&text, "main;f%d 0.4\n", i)
	}
	r := converted(t, text.String()+"main;big 10.0\n")
	same(t, []int64{r.Samples, r.sums("samples")["main;big"]}, []int64{50, 10})
	r.warns(t, "fractions")

	r = converted(t, "main;a 0.025\nmain;b .075\n")
	same(t, r.sums("samples"), sums{"main;a": 250, "main;b": 750})
	r.warns(t, "multiplied by 10000")

	r = newResult(t)
	same(t, r.Folded([]byte("a 0.4\nb 1.1\n"), Measure{Event: "cpu", Unit: "nanoseconds", Scale: 1e7}), nil)
	same(t, r.sums("cpu"), sums{"a": 4e6, "b": 11e6})
}

func TestDoubtfulCountsAreRefused(t *testing.T) {
	for _, count := range []string{"1,234", "1.234.567", "-3", "99999999999999999999"} {
		refused(t, "main;a 5\nmain;b "+count+"\n", "line 2 has the count")
	}
	refused(t, "chapter 1\n"+strings.Repeat("It was a dark night.\n", 20), "line 2 is no folded stack")
}

func TestFoldedIsToldFromOtherText(t *testing.T) {
	for text, want := range map[string]bool{"a;b 1\n": true, "Sampling...\na;b 1\na;c 2\n": true, "go 1.26\n": false, "int a; // 1\nint b;\n": false} {
		same(t, SurelyFolded([]byte(text)), want)
	}
}

func FuzzFolded(f *testing.F) { fuzzAny(f, "a;b 1\n", "a; b 0.5 1e3\nnote\na 1 .2") }
