package elfimage

import "bytes"

// maxLanguageSearchBytes bounds the search of a section.
const maxLanguageSearchBytes = 16 << 20

// Language returns "go" or "rust" for an ELF file that their compilers made, stripped or not, and else "".
func Language(file []byte) string {
	m, err := Parse(file)
	if err != nil {
		return ""
	}
	holds := func(name, text string) bool {
		section := m.Section(name)
		return section != nil && bytes.Contains(m.Range(section.Offset, min(section.FileSize, maxLanguageSearchBytes)), []byte(text))
	}
	switch {
	case m.Section(".go.buildinfo") != nil || m.Section(".gopclntab") != nil:
		return "go"
	// Distributions strip .comment, but the paths in the standard library's panics stay.
	case holds(".comment", "rustc version"), holds(".rodata", "library/core/src/"):
		return "rust"
	}
	return ""
}
