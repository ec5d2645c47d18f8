package naming

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
)

var (
	// v8Name is "KIND:TIER NAME LOCATION" without the space after the tier, as in "JS:*price /srv/app.js:1:15".
	v8Name = regexp.MustCompile(`^(?:JS|LazyCompile|Function|InterpretedFunction|Script|Eval):(?:[~^+*]['?]?)?(.*)$`)
	// v8Location starts at a path or URL, which may hold spaces, or else is the last word.
	v8Location = regexp.MustCompile(`^(.*?) ((?:/|[a-z-]+:).*?|\S*?):(\d+)(?::\d+)?$`)
	wasmTier   = regexp.MustCompile(`(?:-\d+)?-(?i:liftoff|turbofan)$`)
	// sourceSuffix is a location after any other name, as a jitdump's lines are given.
	sourceSuffix = regexp.MustCompile(`^(.+?) (/.*|[^\s()]+\.\w+):(\d+)$`)
	// dotNetName is "RESULT [ASSEMBLY] CLASS::METHOD(PARAMETERS)[TIER]".
	dotNetName = regexp.MustCompile(`^.*? \[[^\] ]+\] (.+?::[^(]+)\(.*\)(?:\[\w+\])?$`)
	// hotSpotName is "RESULT CLASS.METHOD(PARAMETERS)", and jvmtiName "LCLASS;METHOD(SIGNATURE)" or "LCLASS;::METHOD".
	hotSpotName = regexp.MustCompile(`^[\pL\d_$.\[\]]+ ([^\s(:]+\.[^\s(:]+)\([^()]*\)$`)
	jvmtiName   = regexp.MustCompile(`^L([^\s;]+);(?:::|\.)?([^\s(;]+)(?:\(\S*)?$`)
	// hiddenClass is what the JVM appends to a class that it makes, and differs in each run.
	hiddenClass = regexp.MustCompile(`(?:\$\d+)?[/.+]0x[0-9a-f]{8,}`)
)

// JITFrame splits the name that a JIT gave its code into function, file and line. It drops
// what differs between two compilations of one function, so that tiers merge and releases compare.
func (s Style) JITFrame(name string) aggregate.Frame {
	if s.NoDemangle {
		return aggregate.Frame{SystemName: name}
	}
	if m := v8Name.FindStringSubmatch(name); m != nil {
		frame := located(v8Location, m[1])
		frame.SystemName = cmp.Or(wasmTier.ReplaceAllString(strings.TrimSpace(frame.SystemName), ""), "(anonymous)")
		frame.File = strings.TrimPrefix(frame.File, "file://")
		return frame
	}
	frame := located(sourceSuffix, name)
	name = frame.SystemName
	if rest, isPython := strings.CutPrefix(name, "py::"); isPython {
		function, file, _ := strings.Cut(rest, ":")
		frame.SystemName, frame.File = "py::"+function, cmp.Or(file, frame.File)
	} else if m := dotNetName.FindStringSubmatch(name); m != nil {
		frame.SystemName = m[1]
	} else if m := hotSpotName.FindStringSubmatch(name); m != nil {
		frame.SystemName = hiddenClass.ReplaceAllString(m[1], "")
	} else if m := jvmtiName.FindStringSubmatch(name); m != nil {
		frame.SystemName = strings.ReplaceAll(hiddenClass.ReplaceAllString(m[1], ""), "/", ".") + "." + m[2]
	}
	return frame
}

// located splits text by a pattern of name, file and line. The line is the one on which the function starts.
func located(pattern *regexp.Regexp, text string) aggregate.Frame {
	m := pattern.FindStringSubmatch(text)
	if m == nil {
		return aggregate.Frame{SystemName: text}
	}
	line, _ := strconv.ParseUint(m[3], 10, 31)
	return aggregate.Frame{SystemName: m[1], File: m[2], Line: uint32(line), StartLine: uint32(line)}
}

// splitInjected treats the frames of a file that perf inject --jit made as [Style.JITFrame] does.
func (s Style) splitInjected(l *aggregate.Location) {
	if !strings.HasPrefix(l.Binary[strings.LastIndexByte(l.Binary, '/')+1:], "jitted-") {
		return
	}
	for i, known := range l.Frames {
		frame := s.JITFrame(cmp.Or(known.SystemName, known.Function))
		if known.File != "" {
			frame.File, frame.Line = known.File, known.Line
		}
		l.Frames[i] = frame
	}
}
