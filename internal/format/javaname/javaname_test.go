package javaname_test

import (
	"testing"

	"github.com/fleetprof/fleetprof/internal/format/javaname"
)

func TestAClassHasOneNameInEveryRun(t *testing.T) {
	for name, want := range map[string]string{
		"com/acme/Work$Inner$1":                            "com.acme.Work$Inner$1",
		"com/acme/Work$$Lambda$14+0x0000000800c03000":      "com.acme.Work$$Lambda",
		"com/acme/Work$$Lambda+0x800000028":                "com.acme.Work$$Lambda",
		"com.acme.Work$$Lambda/0x00007f3c01000a00":         "com.acme.Work$$Lambda",
		"com.acme.Work$$Lambda$14+0x0000000800c03000.1234": "com.acme.Work$$Lambda",
		"com.acme.Work$$Lambda$14/1831932724":              "com.acme.Work$$Lambda",
		"java/lang/invoke/LambdaForm$MH+0x00007f3c0100c00": "java.lang.invoke.LambdaForm$MH",
		"java/lang/invoke/LambdaForm$MH/90518167":          "java.lang.invoke.LambdaForm$MH",
		"com/acme/Work$$LambdaFactory":                     "com.acme.Work$$LambdaFactory",
	} {
		if got := javaname.Class(name); got != want {
			t.Errorf("Class(%q) = %q, want %q", name, got, want)
		}
	}
}
