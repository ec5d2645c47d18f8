// Package folded owns how folded stacks are written: "root;...;leaf COUNT" on each line,
// with names escaped so that they can hold a semicolon or a line end.
package folded

import (
	"fmt"
	"strconv"
	"strings"
)

// Separator stands between the frames of a stack.
const Separator = ';'

const escapeBytes = len(`\x00`)

func special(c byte) bool { return c == Separator || c == '\\' || c < ' ' || c == 0x7f }

// Escape writes each semicolon, backslash and control character of a name as \xNN.
func Escape(name string) string {
	var escaped []byte
	copied := 0
	for i := range len(name) {
		if special(name[i]) {
			escaped, copied = fmt.Appendf(escaped, `%s\x%02x`, name[copied:i], name[i]), i+1
		}
	}
	if escaped == nil {
		return name
	}
	return string(escaped) + name[copied:]
}

// EscapedLen returns the length of what [Escape] returns.
func EscapedLen(name string) int {
	n := len(name)
	for i := range len(name) {
		n += int(addedBytes[name[i]])
	}
	return n
}

// addedBytes holds what escaping adds for each byte. Every name of every upload is measured, and a table needs no branch.
var addedBytes = func() (added [256]uint8) {
	for c := range added {
		if special(byte(c)) {
			added[c] = uint8(escapeBytes - 1)
		}
	}
	return added
}()

// Unescape undoes [Escape]. It leaves every other backslash as it is.
func Unescape(frame string) string {
	if !strings.Contains(frame, `\x`) {
		return frame
	}
	var name []byte
	for i := 0; i < len(frame); i++ {
		c := frame[i]
		if strings.HasPrefix(frame[i:], `\x`) && i+escapeBytes <= len(frame) {
			if code, err := strconv.ParseUint(frame[i+2:i+escapeBytes], 16, 8); err == nil && special(byte(code)) {
				c, i = byte(code), i+escapeBytes-1
			}
		}
		name = append(name, c)
	}
	return string(name)
}
