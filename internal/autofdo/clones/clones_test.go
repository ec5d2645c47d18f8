package clones

import "testing"

func TestSourceName(t *testing.T) {
	for name, want := range map[string]string{
		"f.part.0.isra.3.cold": "f", "f.localalias": "f", "f.llvm.8812": "f", "f.cold.1": "f", ".cold": ".cold",
		"f._omp_fn.1": "f._omp_fn.1", "f._omp_fn.1.constprop.0": "f._omp_fn.1", "f.__uniq.12": "f.__uniq.12", "main.partial": "main.partial",
	} {
		if got := SourceName(name); got != want {
			t.Errorf("SourceName(%q) = %q, want %q", name, got, want)
		}
	}
}
