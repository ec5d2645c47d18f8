package convert

import (
	"bytes"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text decodes text as its byte order mark says. Without one it changes nothing.
func Text(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// lines returns text without a byte order mark, and with a line feed at each line's end.
func lines(data []byte) string {
	text := decoded(data)
	if !strings.Contains(text, "\r") {
		return text
	}
	return lineEnds.Replace(text)
}

func decoded(data []byte) string {
	if len(data) == 0 || data[0] < 0xef { // No byte order mark begins so.
		return string(data)
	}
	var text strings.Builder
	text.Grow(len(data))
	_, _ = io.Copy(&text, Text(bytes.NewReader(data))) // The decoders replace what they cannot read.
	return text.String()
}
