package selector

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxBytes bounds a selector, and so the work that its patterns cause.
const maxBytes = 64 << 10

const (
	quotes      = "\"'`"
	curlyQuotes = "“”‘’„"
)

// Parse reads a selector. The braces may be left out, and so may the quotes
// around a value without commas, braces or spaces, which a shell often removes.
func Parse(text string) (Selector, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("the selector has %d bytes, limit %d", len(text), maxBytes)
	}
	p := &parser{rest: text}
	selector, err := p.selector()
	if err != nil {
		column := utf8.RuneCountInString(text[:len(text)-len(p.rest)]) + 1
		return nil, fmt.Errorf(`selector %.200q, column %d: %w; write it like {service="api", arch=~"arm.*"}`, text, column, err)
	}
	return selector, nil
}

// parser leaves rest at the place of an error.
type parser struct{ rest string }

// take skips spaces, and then token if it comes next.
func (p *parser) take(token string) (found bool) {
	p.rest, found = strings.CutPrefix(strings.TrimLeftFunc(p.rest, unicode.IsSpace), token)
	return found
}

func (p *parser) atEnd() bool { return p.take("") && (p.rest == "" || p.rest[0] == '}') }

func (p *parser) selector() (selector Selector, _ error) {
	braced := p.take("{")
	for !p.atEnd() {
		matcher, err := p.matcher()
		if err != nil {
			return nil, err
		}
		if selector = append(selector, matcher); !p.take(",") && !p.atEnd() {
			return nil, errors.New("expected a comma")
		}
	}
	if braced && !p.take("}") {
		return nil, errors.New("expected a closing brace")
	}
	if p.take(""); p.rest != "" {
		return nil, errors.New("unexpected text after the last condition")
	}
	return selector, nil
}

func (p *parser) matcher() (m Matcher, err error) {
	if m.Name, err = p.word(endsName); err != nil {
		return m, err
	}
	if m.Name == "" {
		return m, errors.New("expected the name of a label")
	}
	for _, operator := range []string{"=~", "!~", "!=", "="} {
		if m.Operator == "" && p.take(operator) {
			m.Operator = operator
		}
	}
	if m.Operator == "" || strings.HasPrefix(p.rest, "=") {
		return m, fmt.Errorf("expected =, !=, =~ or !~ after %q", m.Name)
	}
	p.take("")
	start := p.rest
	if m.Value, err = p.word(endsValue); err != nil || !strings.HasSuffix(m.Operator, "~") {
		return m, err
	}
	// Compiled alone first, so that a stray parenthesis cannot pair with ours.
	if _, err = regexp.Compile(m.Value); err == nil {
		m.pattern, err = regexp.Compile("^(?s:" + m.Value + ")$")
	}
	if err != nil {
		p.rest = start
	}
	return m, err
}

func endsValue(r rune) bool {
	return unicode.IsSpace(r) || strings.ContainsRune(",{}"+quotes+curlyQuotes, r)
}

func endsName(r rune) bool { return endsValue(r) || strings.ContainsRune("=!~", r) }

// word reads quoted text, or else bare text up to a character that ends it.
func (p *parser) word(ends func(rune) bool) (string, error) {
	switch first, _ := utf8.DecodeRuneInString(p.rest); {
	case strings.ContainsRune(quotes, first):
		return p.quoted(byte(first))
	case strings.ContainsRune(curlyQuotes, first):
		return "", errors.New("curly quotes must be straight ones")
	}
	end := strings.IndexFunc(p.rest, ends)
	if end < 0 {
		end = len(p.rest)
	}
	word := p.rest[:end]
	p.rest = p.rest[end:]
	return word, nil
}

// quoted reads a string with Go's escapes. Any other backslash stays, so that "\d" works in a pattern.
func (p *parser) quoted(quote byte) (string, error) {
	var word []byte
	for rest := p.rest[1:]; rest != ""; {
		if rest[0] == quote {
			p.rest = rest[1:]
			return string(word), nil
		}
		r, multibyte, tail, err := strconv.UnquoteChar(rest, quote)
		switch {
		case err != nil || rest[0] != '\\' || quote == '`':
			word, rest = append(word, rest[0]), rest[1:]
		case multibyte:
			word, rest = utf8.AppendRune(word, r), tail
		default:
			word, rest = append(word, byte(r)), tail
		}
	}
	return "", errors.New("this quote is never closed")
}
