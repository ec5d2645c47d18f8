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

// ErrorLabel is the label that says why a sample lacks a runtime's frames.
const ErrorLabel = "runtime_error"

// Mark is how a language shows in each format. Stores hold its binary and its letter, so those never change.
type Mark struct {
	Language
	// Letter stands in the frame_kinds column, for a frame that is not inlined.
	Letter byte
	Title  string
	// frameType is the value of OpenTelemetry's attribute profile.frame.type.
	frameType string
}

// Marks lists all languages.
var Marks = []Mark{
	{Python, 'p', "Python", "cpython"},
	{Java, 'j', "Java", "jvm"},
	{JavaScript, 's', "JavaScript", "v8js"},
	{"ruby", 'r', "Ruby", "ruby"},
	{"php", 'h', "PHP", "php"},
	{"perl", 'l', "Perl", "perl"},
	{"dotnet", 'n', ".NET", "dotnet"},
	{"erlang", 'e', "Erlang", "beam"},
	{"lua", 'a', "Lua", "luajit"},
}

// Binary returns the name that stands as the binary of the language's frames.
func (l Language) Binary() string { return "[" + string(l) + "]" }

// OfBinary returns the mark of a frame's binary, or nil for native code.
func OfBinary(binary string) *Mark {
	if len(binary) < 2 || binary[0] != '[' || binary[len(binary)-1] != ']' {
		return nil
	}
	return find(func(m *Mark) bool { return string(m.Language) == binary[1:len(binary)-1] })
}

// OfLetter returns the mark of a letter in frame_kinds, or nil.
func OfLetter(letter byte) *Mark { return find(func(m *Mark) bool { return m.Letter == letter }) }

// OfFrameType returns the mark of a value of profile.frame.type, or nil.
func OfFrameType(name string) *Mark { return find(func(m *Mark) bool { return m.frameType == name }) }

func find(matches func(*Mark) bool) *Mark {
	for i := range Marks {
		if matches(&Marks[i]) {
			return &Marks[i]
		}
	}
	return nil
}
