// Package names owns the spelling of function names: demangling, and the suffixes that compilers add to copies.
package names

import (
	"regexp"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

const (
	// A short mangled name can expand exponentially. Real ones stay far below both bounds.
	maxMangledBytes = 1 << 16
	maxLengthBits   = 14
)

// IsMangled reports whether a name is one of C++ or Rust.
func IsMangled(name string) bool {
	return strings.HasPrefix(name, "_Z") || strings.HasPrefix(name, "_R")
}

// Demangle returns a C++ or Rust name as people write it, without parameters. Other names stay as they are.
func Demangle(name string) (plain string) {
	if !IsMangled(name) || len(name) > maxMangledBytes {
		return name
	}
	defer func() {
		if recover() != nil {
			plain = name
		}
	}()
	mangled, stub := strings.CutSuffix(name, "@plt")
	plain, err := demangle.ToString(hideUnderscores(mangled), demangle.NoParams, demangle.MaxLength(maxLengthBits))
	if err != nil || plain == "" {
		return name
	}
	plain = strings.ReplaceAll(plain, hiddenUnderscore, "_")
	if stub {
		plain += "@plt"
	}
	return strings.ToValidUTF8(plain, "\uFFFD") // A name may have been cut within a character.
}

// hiddenUnderscore is a byte that no symbol holds.
const hiddenUnderscore = "\x00"

// legacyRustEnd is the hash that ends a Rust name of the scheme before v0.
var legacyRustEnd = regexp.MustCompile(`17h[0-9a-f]{16}E(\.|$)`)

// hideUnderscores keeps the demangler from dropping the underscore that begins a part of a legacy Rust name.
// Only one before an escape, as in "_$LT$", is the compiler's.
func hideUnderscores(name string) string {
	if !strings.HasPrefix(name, "_ZN") || !strings.Contains(name, "17h") || !legacyRustEnd.MatchString(name) {
		return name
	}
	hidden := []byte(name)
	for at := len("_ZN"); at < len(name); {
		length := 0
		for ; at < len(name) && name[at]-'0' <= 9 && length < len(name); at++ {
			length = 10*length + int(name[at]-'0')
		}
		if length == 0 || length > len(name)-at {
			break
		}
		if name[at] == '_' && !strings.HasPrefix(name[at:at+length], "_$") {
			hidden[at] = hiddenUnderscore[0]
		}
		at += length
	}
	return string(hidden)
}

// copySuffixes mark a part or a specialized copy of a function. Most are followed by a number.
var copySuffixes = map[string]bool{
	"cold": true, "part": true, "isra": true, "constprop": true, "lto_priv": true, "localalias": true,
	"llvm": true, "__uniq": true, "__part": true, "specialized": true, "clone": true,
}

// Original returns the function that a symbol such as "f.part.0.cold" was made from.
func Original(symbol string) string {
	for {
		rest := symbol
		if trimmed := strings.TrimRight(rest, "0123456789"); trimmed != rest && strings.HasSuffix(trimmed, ".") {
			rest = trimmed[:len(trimmed)-1]
		}
		dot := strings.LastIndexByte(rest, '.')
		if dot <= 0 || !copySuffixes[rest[dot+1:]] {
			return symbol
		}
		symbol = rest[:dot]
	}
}

// HotPart returns the symbol whose rarely run code a symbol such as "f.cold" holds.
func HotPart(symbol string) (string, bool) {
	hot, number, found := strings.Cut(symbol, ".cold")
	return hot, found && strings.Trim(number, ".0123456789") == ""
}
