// Package clones owns the names that compilers give to the copies and parts of a function.
package clones

import (
	"regexp"
	"strings"
)

// cloneSuffix matches what compilers add to the name of a copy or a part of a function after
// they have read the profile. Earlier suffixes, such as ._omp_fn.N and .__uniq.N, are part of the name.
var cloneSuffix = regexp.MustCompile(`(\.(part|isra|constprop|lto_priv|cold|localalias|llvm|specialized)(\.\d+)*)+$`)

// SourceName returns the name of the function that a clone or a split-off part came from.
func SourceName(name string) string {
	if !strings.Contains(name, ".") {
		return name
	}
	if match := cloneSuffix.FindStringIndex(name); match != nil && match[0] > 0 {
		return name[:match[0]]
	}
	return name
}
