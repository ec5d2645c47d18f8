// Package secret owns the reading of tokens and passwords as files, editors and templates deliver them.
package secret

import (
	"errors"
	"strings"
	"unicode"
)

// ErrBlank means that a token was given but holds nothing, as happens with an empty file and its line end.
var ErrBlank = errors.New("holds only white space; check the file or variable that it comes from")

// Trim takes white space, line ends and a byte order mark off both ends.
func Trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) })
}

// Token returns a token as it travels. An empty one is none, and no error.
func Token(given string) (string, error) {
	token := Trim(given)
	switch {
	case token == "" && given != "":
		return "", ErrBlank
	case strings.ContainsFunc(token, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		return "", errors.New("has several lines or a control character; give it on one line")
	}
	return token, nil
}

// URL takes out the line ends that a password brings into an address that is put together from files.
func URL(address string) string {
	return Trim(strings.NewReplacer("\r", "", "\n", "").Replace(address))
}
