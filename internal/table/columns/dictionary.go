package columns

import "unsafe"

// Dictionary is a list of texts, laid out as in Arrow. Texts are only ever added.
type Dictionary struct {
	// Offsets is empty, or has one more entry than there are texts.
	Offsets []int32
	Bytes   []byte
}

// Len returns the number of texts.
func (d *Dictionary) Len() int { return max(len(d.Offsets)-1, 0) }

// Text returns a text without copying it. Clone it to keep it beyond the dictionary.
func (d *Dictionary) Text(code int32) string {
	text := d.Bytes[d.Offsets[code]:d.Offsets[code+1]]
	return unsafe.String(unsafe.SliceData(text), len(text))
}

func (d *Dictionary) size(code int32) int { return int(d.Offsets[code+1] - d.Offsets[code]) }

// Add appends a text and returns its code.
func (d *Dictionary) Add(text string) int32 {
	d.Bytes = append(d.Bytes, text...)
	return d.End()
}

// End makes a text of what was appended to Bytes since the last one, and returns its code.
func (d *Dictionary) End() int32 {
	if len(d.Offsets) == 0 {
		d.Offsets = append(d.Offsets, 0)
	}
	d.Offsets = append(d.Offsets, int32(len(d.Bytes)))
	return int32(len(d.Offsets) - 2)
}

// Interner is a dictionary that holds each text once.
type Interner struct {
	Dictionary
	codes map[string]int32
}

// Intern returns the code of a text, adding it if it is new. It keeps text.
func (n *Interner) Intern(text string) int32 {
	code, found := n.codes[text]
	if !found {
		if n.codes == nil {
			n.codes = map[string]int32{}
		}
		code = n.Add(text)
		n.codes[text] = code
	}
	return code
}
