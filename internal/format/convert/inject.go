package convert

import (
	"errors"
	"fmt"
	"math"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// injectStart matches the text of simpleperf inject: up to three lengths of lists, and then an entry or the comments that end a binary.
var injectStart = regexp.MustCompile(`^\s*(//.*\n\s*)*((\d+\s*\n\s*){1,3}[[:xdigit:]]+(->?[[:xdigit:]]+)?:\d+\s|(0\s*\n\s*){3}//)`)

// maxInjectNumber bounds offsets and counts.
const maxInjectNumber = 1 << 62

// tracedBinary is what the text says of one binary. Its addresses are file offsets.
type tracedBinary struct {
	path, buildID               string
	ranges, addresses, branches []tracedCount
}

type tracedCount struct{ from, to, count uint64 }

// injectParser reads the text. Each binary has three lists, each after its length, and then comments:
//
//	start-end:count
//	address:count
//	from->to:count
//	// build_id: 0x...
//	// path
type injectParser struct {
	rest string
	// line is the current one, which is "" at the end.
	line   string
	number int
}

func parseInject(text string) (binaries []*tracedBinary, err error) {
	p := injectParser{rest: text}
	p.advance()
	p.readComments(new(tracedBinary))
	for p.line != "" {
		b := new(tracedBinary)
		for _, list := range []struct {
			into       *[]tracedCount
			link, form string
		}{{&b.ranges, "-", "START-END:COUNT"}, {&b.addresses, "", "ADDRESS:COUNT"}, {&b.branches, "->", "FROM->TO:COUNT"}} {
			if *list.into, err = p.readList(list.link, list.form); err != nil {
				return nil, err
			}
		}
		if p.readComments(b); b.path == "" {
			return nil, p.expected("a comment with the binary's path")
		}
		binaries = append(binaries, b)
	}
	return binaries, nil
}

// advance moves to the next line that is not blank.
func (p *injectParser) advance() {
	for p.line = ""; p.line == "" && p.rest != ""; p.number++ {
		p.line, p.rest, _ = strings.Cut(p.rest, "\n")
		p.line = strings.TrimSpace(p.line)
	}
}

func (p *injectParser) expected(what string) error {
	if p.line == "" {
		return fmt.Errorf("this text of simpleperf inject is cut short: %s should follow line %d; write or copy it again", what, p.number)
	}
	return fmt.Errorf("line %d of this text of simpleperf inject is %.40q, where %s should be; write or copy it again", p.number, p.line, what)
}

func (p *injectParser) readList(link, form string) (list []tracedCount, err error) {
	length, err := strconv.ParseUint(p.line, 10, 63)
	if err != nil {
		return nil, p.expected("the length of a list")
	}
	for p.advance(); length > 0; length-- {
		from, count, _ := strings.Cut(p.line, ":")
		to := "0"
		if link != "" {
			from, to, _ = strings.Cut(from, link)
		}
		var entry tracedCount
		var faults [3]error
		entry.from, faults[0] = strconv.ParseUint(from, 16, 62)
		entry.to, faults[1] = strconv.ParseUint(to, 16, 62)
		entry.count, faults[2] = strconv.ParseUint(count, 10, 64)
		if errors.Join(faults[:]...) != nil {
			return nil, p.expected(form)
		}
		if entry.count = min(entry.count, math.MaxInt64); entry.count > 0 { // simpleperf's own sums stop at 2^64 - 1.
			list = append(list, entry)
		}
		p.advance()
	}
	return list, nil
}

// readComments takes the first comment that is no build ID for the path. A later one begins the next of several files that were joined.
func (p *injectParser) readComments(b *tracedBinary) {
	for ; strings.HasPrefix(p.line, "//"); p.advance() {
		comment := strings.TrimSpace(p.line[len("//"):])
		if id, ok := strings.CutPrefix(comment, "build_id:"); ok {
			b.buildID = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(id)), "0x")
		} else if b.path == "" {
			b.path = comment
		}
	}
}

func (b *tracedBinary) name() string { return path.Base(b.path) }
