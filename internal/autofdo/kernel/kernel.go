// Package kernel owns how the code table holds the kernel and its modules: whose samples it takes, and under which names.
package kernel

import (
	"path"
	"strings"
)

const (
	// Label asks for a series' kernel code to be counted, if it has the value [LabelValue].
	Label = "afdo"
	// LabelValue is the one value that does.
	LabelValue = "kernel"
	// Image is the file name of the kernel itself.
	Image = "vmlinux"
	// MappedPath is what recorders call it.
	MappedPath = "[kernel.kallsyms]"

	prefix = "[kernel"
)

// Wanted reports whether the kernel's code is counted for a series: if its label asks, or if its event samples only the kernel.
// Every host runs a kernel and few users build one, so others do not pay for those rows.
func Wanted(labels map[string]string) bool {
	modifiers := labels["modifiers"]
	return labels[Label] == LabelValue || strings.Contains(modifiers, "k") && !strings.Contains(modifiers, "u")
}

// Binary returns the code table's name for a mapping of the kernel: "[kernel:_text]/vmlinux" if
// its offsets count from _text, "[kernel]/vmlinux" if that is not known, or "[kernel]/ext4.ko".
func Binary(mapped, anchor string) string {
	if !strings.HasPrefix(mapped, prefix) {
		module, _, _ := strings.Cut(strings.Trim(path.Base(mapped), "[]"), ".ko")
		return prefix + "]/" + strings.ReplaceAll(module, "-", "_") + ".ko"
	}
	if anchor != "" {
		return prefix + ":" + anchor + "]/" + Image
	}
	return prefix + "]/" + Image
}

// Anchor returns the symbol in a name that [Binary] gave, and reports whether it is such a name.
func Anchor(binary string) (symbol string, ok bool) {
	rest, ok := strings.CutPrefix(binary, prefix)
	if !ok {
		return "", false
	}
	symbol, _, ok = strings.Cut(strings.TrimPrefix(rest, ":"), "]/")
	return symbol, ok
}

// IsName reports whether a file name is that of a kernel or a module.
func IsName(name string) bool {
	return strings.HasPrefix(name, Image) || name == MappedPath || strings.HasSuffix(name, ".ko")
}
