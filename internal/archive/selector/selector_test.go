package selector

import (
	"strings"
	"testing"
)

func TestMatching(t *testing.T) {
	values := map[string]string{"service": "api", "arch": "armv7", "k8s.pod": "web-12", "odd name": `say "hi"`}
	for text, want := range map[string]bool{
		``:                                  true,
		` { } `:                             true,
		`{service="api"}`:                   true,
		`{service="api", arch="x86-64",}`:   false,
		`service=api,arch!=arm64`:           true,
		"{ service = 'api',\r\n\tzone=`` }": true,
		`{arch=~"arm"}`:                     false,
		`{arch=~"arm.*|x86"}`:               true,
		`{arch!~arm.*}`:                     false,
		`{k8s.pod=~"web-\d+"}`:              true,
		`{k8s.pod=~"web-\\d+"}`:             true,
		`{"odd name"="say \"hi\""}`:         true,
		`{zone!=""}`:                        false,
	} {
		selector, err := Parse(text)
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := selector.Matches(func(name string) string { return values[name] }); got != want {
			t.Errorf("%s matches: %v, want %v", text, got, want)
		}
	}
}

func TestErrorsSayWhereAndWhy(t *testing.T) {
	for text, want := range map[string]string{
		`{service="api"`:           "column 15: expected a closing brace",
		`{service="api}`:           "column 10: this quote is never closed",
		`{service}`:                "column 9: expected =, !=, =~ or !~",
		`{service=="api"}`:         "column 10: expected =, !=, =~ or !~",
		`{a="b" c="d"}`:            "column 8: expected a comma",
		`{a=~"("}`:                 "column 5: error parsing regexp",
		`{a=~"x)|(y"}`:             "column 5: error parsing regexp",
		`{service=“api”}`:          "column 10: curly quotes",
		`{="api"}`:                 "column 2: expected the name",
		`{a="b"} x`:                "column 9: unexpected text",
		strings.Repeat("a", 70000): "limit 65536",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{service="a\n\xff", 'b c'!~x.*}`)
	f.Fuzz(func(t *testing.T, text string) {
		selector, err := Parse(text)
		if err != nil || len(selector.String()) > maxBytes {
			return
		}
		if again, err := Parse(selector.String()); err != nil || again.String() != selector.String() {
			t.Errorf("%q prints as %s, which reads as %s, %v", text, selector, again, err)
		}
	})
}
