package store

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// maxNameBytes leaves room for suffixes within the 255 bytes that file systems allow.
const maxNameBytes = 160

// EscapeName makes users' text safe as one element of a key. Distinct names stay distinct.
func EscapeName(name string) string {
	if name == "" {
		return "%"
	}
	var escaped strings.Builder
	for i := range len(name) {
		switch c := name[i]; {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '_', (c == '-' || c == '.') && i > 0:
			escaped.WriteByte(c)
		default:
			fmt.Fprintf(&escaped, "%%%02X", c)
		}
	}
	if escaped.Len() > maxNameBytes {
		sum := sha256.Sum256([]byte(name))
		return fmt.Sprintf("%s~%x", escaped.String()[:maxNameBytes], sum[:8])
	}
	return escaped.String()
}
