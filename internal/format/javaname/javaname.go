// Package javaname spells the names of Java's classes, so that a class has one name on every host and from every source.
package javaname

import "strings"

// Class returns a class's name with dots, given that or the virtual machine's form with slashes.
//
// A hidden class, such as a lambda's, loses its address and its serial number, which differ from run to run.
func Class(name string) string {
	name = strings.ReplaceAll(name, "/", ".")
	for _, mark := range []string{"+0x", ".0x"} {
		name, _, _ = strings.Cut(name, mark)
	}
	// Before Java 15 such a class ends in a number, with which no other name begins.
	if bare := strings.TrimRight(name, "0123456789"); bare != name && strings.HasSuffix(bare, ".") {
		name = strings.TrimSuffix(bare, ".")
	}
	const lambda = "$$Lambda"
	if i := strings.LastIndex(name, lambda); i >= 0 && strings.Trim(name[i+len(lambda):], "$.0123456789") == "" {
		return name[:i+len(lambda)]
	}
	return name
}
