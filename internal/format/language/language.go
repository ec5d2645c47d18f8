// Package language owns the mark that tells a runtime's frames from native ones.
//
// The mark is the frame's binary, so it needs no column, and passes through pprof unchanged.
package language

// Language is one whose frames a runtime keeps.
type Language string

// The languages whose frames the agent reads.
const (
	Python     Language = "python"
	Java       Language = "java"
	JavaScript Language = "javascript"
)

// Binary returns the name that stands as the binary of the language's frames.
func (l Language) Binary() string { return "[" + string(l) + "]" }
