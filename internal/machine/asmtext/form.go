package asmtext

import (
	"strconv"
	"strings"
)

// A table has a line for each form of instruction: its bits as Arm's manuals draw them, " = ", and its text.
// The first form that fits is taken.
//
// Among the bits, 0 and 1 must match, "." may be either, and a letter is a bit of the field of that name.
// In the text, <VERB FIELDS> is one of the [verbs] applied to those fields, joined in that order, and perhaps followed by *N or +N.
// <FIELDS:a|b|c> chooses by their value, and a choice of "?", or none, means that the form does not fit.
type table []form

type form struct {
	mask, value uint32
	bits, text  string
}

func parseTable(text string) (t table) {
	for line := range strings.Lines(strings.TrimSpace(text)) {
		bits, text, isForm := strings.Cut(strings.TrimSpace(line), " = ")
		if !isForm {
			continue
		}
		f := form{bits: strings.ReplaceAll(bits, " ", ""), text: text}
		for _, bit := range f.bits {
			if f.mask, f.value = f.mask<<1, f.value<<1; bit == '0' || bit == '1' {
				f.mask, f.value = f.mask|1, f.value|uint32(bit-'0')
			}
		}
		t = append(t, f)
	}
	return t
}

// encoded is an instruction on its way to text.
type encoded struct {
	*lister
	word uint32
	// pc is the value that the instruction reads from that register.
	pc uint64
	// condition is empty for "always", and inBlock is set within an IT block.
	condition string
	inBlock   bool
	// destination is where a branch goes.
	destination uint64
	form        *form
}

// text returns "" if no form fits.
func (t table) text(e encoded) string {
	for i := range t {
		if e.form = &t[i]; e.word&e.form.mask == e.form.value {
			if text, fits := e.fill(); fits {
				return text
			}
		}
	}
	return ""
}

func (e encoded) fill() (_ string, fits bool) {
	var text strings.Builder
	for rest := e.form.text; rest != ""; {
		var plain, blank string
		plain, rest, _ = strings.Cut(rest, "<")
		blank, rest, _ = strings.Cut(rest, ">")
		text.WriteString(plain)
		if fields, list, chooses := strings.Cut(blank, ":"); chooses {
			choices, i := strings.Split(list, "|"), int(e.field(fields))
			if i >= len(choices) || choices[i] == "?" {
				return "", false
			}
			text.WriteString(choices[i])
		} else if verb, fields, _ := strings.Cut(blank, " "); verb != "" {
			text.WriteString(verbs[verb](e, e.field(fields)))
		}
	}
	return text.String(), true
}

// field joins the bits of the named fields, and then applies a *N or +N.
func (e encoded) field(names string) (value uint32) {
	if at := strings.LastIndexAny(names, "*+"); at >= 0 {
		n, _ := strconv.Atoi(names[at+1:])
		if names[at] == '*' {
			return e.field(names[:at]) * uint32(n)
		}
		return e.field(names[:at]) + uint32(n)
	}
	for _, name := range names {
		for i, letter := range e.form.bits {
			if letter == name {
				value = value<<1 | e.word>>(len(e.form.bits)-1-i)&1
			}
		}
	}
	return value
}

// isClear reports whether the form has a field, and it is 0.
func (e encoded) isClear(name string) bool {
	return strings.Contains(e.form.bits, name) && e.field(name) == 0
}
