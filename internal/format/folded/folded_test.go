package folded

import (
	"strings"
	"testing"
)

func TestOrdinaryNamesStayAsTheyAre(t *testing.T) {
	for _, name := range []string{"std::vector<int>::operator%", "main.(*T).f", "関数"} {
		if Escape(name) != name {
			t.Errorf("Escape(%q) = %q", name, Escape(name))
		}
	}
	if got := Unescape(`C:\xampp\x41\x3`); got != `C:\xampp\x41\x3` {
		t.Errorf("a backslash that we did not write became %q", got)
	}
}

func FuzzEscape(f *testing.F) {
	for _, name := range []string{"a;b", "a\r\nb", `a\x3bb`, `\`, "\x1b[31m"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		escaped := Escape(name)
		if strings.ContainsAny(escaped, ";\n\r\x1b") || Unescape(escaped) != name {
			t.Errorf("%q is written %q, and read as %q", name, escaped, Unescape(escaped))
		}
		Unescape(name)
	})
}
