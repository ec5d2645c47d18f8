package pattern

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzMatchAgreesWithRegexp(f *testing.F) {
	for _, pattern := range []string{"", "malloc|free", "a*", `(?i)ma\w+`, `.*::operator\(\)`, `^a\b.b$`, "(a|ab)(c|bcd)*", "[^x]{2,3}", "(a*)*b", "é.", "("} {
		for _, text := range []string{"", "malloc", "MALLOC", "aaa", "a b", "abcd", "F::operator()", "aab", "é\n", "éé"} {
			f.Add(pattern, text)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		ours, err := NewMeter(t.Context(), BatchSteps).Compile(pattern)
		theirs, invalid := regexp.Compile(pattern)
		if errors.Is(err, ErrTooCostly) || !utf8.ValidString(text) {
			return
		}
		if (err != nil) != (invalid != nil) {
			t.Fatalf("%q: %v, but regexp says %v", pattern, err, invalid)
		} else if err != nil {
			return
		}
		theirs.Longest()
		span := theirs.FindStringIndex(text)
		want := span != nil && span[0] == 0 && span[1] == len(text)
		if got, err := ours.Match(text); err == nil && got != want {
			t.Errorf("%q on %q gives %v", pattern, text, got)
		}
	})
}

func TestCostlyPatternsRunOut(t *testing.T) {
	for name, pattern := range map[string]string{
		"many threads":   strings.Repeat("(.*a){100}", 20) + "b",
		"large program":  strings.Repeat("a{1000}", 100),
		"long text":      strings.Repeat("a", maxBytes+1),
		"folded classes": "(?i)" + strings.Repeat(`[B-\x{1e942}]`, 2000),
	} {
		frames, err := NewMeter(t.Context(), BatchSteps/8).CompileFrames(pattern, "")
		if err == nil {
			_, err = frames.Drops(strings.Repeat("a", 32<<10))
		}
		if !errors.Is(err, ErrTooCostly) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestMatchingEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	p, err := NewMeter(ctx, 1<<60).Compile(".*")
	if err != nil {
		t.Fatal(err)
	}
	cancel()
	if _, err := p.Match("main"); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAListOfAllocatorsIsCheapOnAFullBatchOfNames(t *testing.T) {
	var allocators []string
	for i := range 100 {
		allocators = append(allocators, fmt.Sprintf("(::)?pool%d_(m|c|re)alloc", i))
	}
	frames, err := NewMeter(t.Context(), BatchSteps).CompileFrames(strings.Join(allocators, "|")+`|.*::allocate|.*Arena.*::New.*`, "")
	for i := 0; err == nil && i < 4000; i++ {
		var dropped bool
		if dropped, err = frames.Drops(fmt.Sprintf("std::vector<%s, %d>::allocate(long)", strings.Repeat("Item", 50), i)); !dropped {
			t.Fatalf("name %d is kept: %v", i, err)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}
