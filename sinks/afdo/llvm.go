package afdo

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/fleetprof/fleetprof/internal/limit/saturate"
)

// LLVM's text format nests by one space a level:
//
//	function:total:head
//	 offset[.discriminator]: count [target:count]...
//	 offset[.discriminator]: inlined:total
//	  offset[.discriminator]: count
var (
	llvmFunction = regexp.MustCompile(`^(\S.*):\d+:(\d+)$`)
	llvmLine     = regexp.MustCompile(`^( +)(\d+)(?:\.(\d+))?: +(?:(\d+)((?: .*)?)|(\D.*):\d+)$`)
	llvmTarget   = regexp.MustCompile(`^ +(.+?):(\d+)( |$)`)
)

func (p *Profile) encodeLLVM() []byte {
	var out bytes.Buffer
	for _, symbol := range p.hottestFirst() {
		function := p.Functions[symbol]
		fmt.Fprintf(&out, "%s:%d:%d\n", llvmName(symbol), function.Total(), function.Head)
		function.encodeLLVM(&out, " ")
	}
	return out.Bytes()
}

func (in *Instance) encodeLLVM(out *bytes.Buffer, indent string) {
	for _, location := range sortedKeys(in.Positions, Location.compare) {
		position := in.Positions[location]
		fmt.Fprintf(out, "%s%s: %d", indent, location, position.Count)
		for _, target := range byFallingCount(position.Targets) {
			fmt.Fprintf(out, " %s:%d", llvmName(target), position.Targets[target])
		}
		out.WriteByte('\n')
	}
	for _, site := range sortedKeys(in.Inlined, Callsite.compare) {
		nested := in.Inlined[site]
		fmt.Fprintf(out, "%s%s: %s:%d\n", indent, site.Location, llvmName(site.Callee), nested.Total())
		nested.encodeLLVM(out, indent+" ")
	}
}

// llvmName keeps a name from being read as syntax. The format has no escapes, and no linkage name needs any.
func llvmName(symbol Symbol) string {
	name := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.IsSpace(r) {
			return '_'
		}
		return r
	}, symbol.Name)
	if strings.IndexAny(name, "0123456789#![") == 0 {
		return "_" + name
	}
	return name
}

// llvmLines calls visit with each line that holds counts, and its byte offset, until that returns false.
func llvmLines(data []byte, visit func(line string, offset int) bool) {
	offset := 0
	for raw := range bytes.Lines(data) {
		line := strings.TrimPrefix(strings.TrimRight(string(raw), " \r\n"), "\ufeff")
		if content := strings.TrimLeft(line, " "); content != "" && content[0] != '#' && content[0] != '!' && !visit(line, offset) {
			return
		}
		offset += len(raw)
	}
}

func looksLikeLLVM(data []byte) (looks bool) {
	llvmLines(data, func(line string, _ int) bool {
		looks = llvmFunction.MatchString(line)
		return false
	})
	return looks
}

// llvmReader reads one line at a time. Stated totals are ignored: they follow from the counts.
type llvmReader struct {
	profile Profile
	open    []*Instance // the instances that the next line may belong to, outermost first
	cause   string
}

func parseLLVM(data []byte) (profile *Profile, err error) {
	var r llvmReader
	llvmLines(data, func(line string, offset int) bool {
		if r.readLine(line); r.cause != "" {
			err = &FormatError{offset, r.cause}
		}
		return err == nil
	})
	if err != nil {
		return nil, err
	}
	return &r.profile, nil
}

func (r *llvmReader) readLine(line string) {
	if match := llvmFunction.FindStringSubmatch(line); match != nil {
		function := r.profile.Function(Symbol{Name: match[1]})
		function.Head = saturate.AddUnsigned(function.Head, r.number(match[2], 64))
		r.open = append(r.open[:0], &function.Instance)
		return
	}
	match := llvmLine.FindStringSubmatch(line)
	if match == nil {
		r.cause = fmt.Sprintf("%.60q is neither a function, a count nor an inlined call", line)
		return
	}
	depth := len(match[1])
	if depth > len(r.open) {
		r.cause = "a line is indented further than its function"
		return
	}
	r.open = r.open[:depth]
	location := Location{uint16(r.number(match[2], 16)), uint16(r.number("0"+match[3], 16))}
	if callee := match[6]; callee == "" {
		r.readPosition(r.open[depth-1].Position(location), match[4], match[5])
	} else if depth > MaxDepth {
		r.cause = fmt.Sprintf("inlining is deeper than %d", MaxDepth)
	} else {
		r.open = append(r.open, r.open[depth-1].Inline(Callsite{location, Symbol{Name: callee}}))
	}
}

func (r *llvmReader) readPosition(position *Position, count, targets string) {
	position.Count = saturate.AddUnsigned(position.Count, r.number(count, 64))
	for targets != "" {
		match := llvmTarget.FindStringSubmatch(targets)
		if match == nil {
			r.cause = fmt.Sprintf("%.60q is not a call target with its count", targets)
			return
		}
		position.AddTarget(Symbol{Name: match[1]}, r.number(match[2], 64))
		targets = targets[len(match[0])-len(match[3]):]
	}
}

func (r *llvmReader) number(digits string, bits int) uint64 {
	value, err := strconv.ParseUint(digits, 10, bits)
	if err != nil {
		r.cause = fmt.Sprintf("%.30s does not fit in %d bits", digits, bits)
	}
	return value
}
