package v8

import (
	"net/url"
	"strings"
)

const (
	// V8 seldom computes where lines end, so we count them, and keep the count at the start of each block of characters.
	blockUnits = 2048
	// A large script is counted over several samples, in reads of some blocks each.
	blocksPerRead   = 32
	blocksPerSample = 8 * blocksPerRead

	evalPath = "[eval]"
)

type scriptKey struct{ pointer, id, name tagged }

type script struct {
	key  scriptKey
	path string
	// blockLines has the line on which each block starts, as far as they are counted.
	blockLines []uint32
}

func (r *reader) script(pointer tagged) *script {
	o := r.object(pointer)
	if o.class == debugInfoClass {
		o = r.object(o.field(debugInfoScript))
	}
	if o.class != scriptClass {
		return nil
	}
	key := scriptKey{o.pointer, o.field(scriptID), o.field(scriptName)}
	if s := r.scripts[key]; s != nil {
		return s
	}
	name, ok := r.text(key.name)
	if !ok && r.object(key.name).class != otherClass { // That of eval is undefined.
		return nil
	}
	s := &script{key: key, path: scriptPath(name), blockLines: []uint32{uint32(o.field(scriptLineOffset).integer() + 1)}}
	r.scripts[key] = s
	r.cachedBytes += entryBytes + len(s.path)
	return s
}

// scriptPath returns the part of a script's name that may leave the host. A URL may hold the source, or a secret.
func scriptPath(name string) string {
	name = strings.TrimSpace(name)
	scheme, rest, _ := strings.Cut(name, ":")
	switch scheme = strings.ToLower(scheme); {
	case name == "" || strings.ContainsAny(name, "\r\n"):
		return evalPath
	case scheme == "data" || scheme == "javascript":
		return "[" + scheme + " URL]"
	case !strings.HasPrefix(rest, "//") || strings.Contains(scheme, "/"):
		return name
	}
	parsed, err := url.Parse(name)
	if err != nil {
		return "[URL]"
	}
	if scheme == "file" {
		return parsed.Path
	}
	return scheme + "://" + parsed.Host + parsed.Path
}

// line returns the line of a position in a script, or 0. Unless that is final, a later sample may know more.
func (r *reader) line(s *script, position uint32) (line uint32, final bool) {
	o := r.typed(s.key.pointer, scriptClass)
	if o.field(scriptID) != s.key.id {
		return 0, false
	}
	source := r.typed(o.field(scriptSource), stringClass)
	if source.class != stringClass || position > source.uint32(stringLength) {
		return 0, r.err == nil
	}
	block := int(position / blockUnits)
	for len(s.blockLines) <= block {
		last := len(s.blockLines) - 1
		count := min(block-last, blocksPerRead, r.blocksLeft)
		if count == 0 {
			return 0, false
		}
		r.blocksLeft -= count
		units, ok := r.sourceText(source.pointer, uint32(last*blockUnits), uint32((last+count)*blockUnits))
		if !ok {
			return 0, r.err == nil
		}
		for i := range count {
			s.blockLines = append(s.blockLines, s.blockLines[last+i]+countLineEnds(units[i*blockUnits:][:blockUnits+1]))
		}
		r.cachedBytes += 4 * count
	}
	units, ok := r.sourceText(source.pointer, uint32(block*blockUnits), position)
	if !ok {
		return 0, r.err == nil
	}
	// A wrapper's lines may come before the first.
	return uint32(max(int32(s.blockLines[block]+countLineEnds(units)), 0)), true
}

// sourceText returns some characters, preceded by the one before them.
func (r *reader) sourceText(source tagged, from, to uint32) ([]uint16, bool) {
	if from == 0 {
		return r.characters([]uint16{0}, source, 0, to)
	}
	return r.characters(nil, source, from-1, to)
}

// countLineEnds counts ECMAScript's line terminators in all units but the first, which only tells whether a CR LF has begun.
func countLineEnds(units []uint16) (count uint32) {
	for i, unit := range units[1:] {
		if unit == '\r' || unit == '\n' && units[i] != '\r' || unit == '\u2028' || unit == '\u2029' {
			count++
		}
	}
	return count
}
