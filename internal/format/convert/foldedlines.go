package convert

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// maxStrayLines is how many lines that are no stacks a text may have, where they outnumber its stacks.
const maxStrayLines = 10

type lineKind int

const (
	blankLine lineKind = iota
	stackLine
	// A strayLine is something else, such as a profiler's message.
	strayLine
	// A badCountLine is a stack whose count is negative, too large, or could be read in two ways.
	badCountLine
)

// foldedCount is a count, which some tools write with a fraction.
type foldedCount struct {
	whole    int64
	fraction float64
}

var (
	numberLike = regexp.MustCompile(`^[-+]?\d[\d.,'_]*$`)
	// Messages such as "Total samples: 12" end in a number too.
	message = regexp.MustCompile(`(?i)^\[?(warn|warning|error|info|note)(\]|:) |\w[:=]$`)
	// Prose and source code put a space after a semicolon.
	joinedFrames = regexp.MustCompile(`\S;\S`)
)

func parseCount(digits string) (count foldedCount, ok bool) {
	if whole, err := strconv.ParseUint(digits, 10, 63); err == nil {
		return foldedCount{whole: int64(whole)}, true
	}
	if digits == "" || digits[0] != '.' && (digits[0] < '0' || digits[0] > '9') || strings.ContainsAny(digits, "xX_") {
		return count, false
	}
	number, err := strconv.ParseFloat(digits, 64)
	if err != nil || number >= 1<<62 {
		return count, false
	}
	return foldedCount{int64(number), number - float64(int64(number))}, true
}

// cutLastWord cuts a text that has no blanks at its ends.
func cutLastWord(text string) (before, word string) {
	blank := strings.LastIndexAny(text, " \t")
	return strings.TrimSpace(text[:blank+1]), text[blank+1:]
}

// splitFolded cuts a line into its stack and its count.
func splitFolded(line string) (stack string, count foldedCount, kind lineKind) {
	line = strings.TrimSpace(line)
	if line == "" || line == "#" || strings.HasPrefix(line, "# ") {
		return "", count, blankLine
	}
	stack, digits := cutLastWord(line)
	count, ok := parseCount(digits)
	switch {
	case ok && (strings.Contains(stack, ";") || !message.MatchString(stack)):
		return stack, count, stackLine
	case !ok && numberLike.MatchString(digits) && joinedFrames.MatchString(stack):
		return stack, count, badCountLine
	}
	return "", foldedCount{}, strayLine
}

// numberedLine is a line for a message. The number of none is 0.
type numberedLine struct {
	number int
	text   string
}

func (l numberedLine) notFolded() string {
	return fmt.Sprintf("line %d is no folded stack: want frames joined by semicolons, a space and a count, but it is %.80q", l.number, strings.TrimSpace(l.text))
}

// foldedSurvey is what must be known of a whole text before any line of it is converted.
type foldedSurvey struct {
	stacks, strays int
	// Of the stacks: those with several frames, with a number before the count, and with a fraction.
	nested, twoCounts, fractions int
	total                        float64
	beginsWithStack              bool
	firstStray, firstBadCount    numberedLine
	// cutShort says that the last line has no end and lacks a count. It is in none of the numbers.
	cutShort bool
}

func surveyFolded(text string) (s foldedSurvey) {
	number := 0
	for line := range strings.Lines(text) {
		number++
		stack, count, kind := splitFolded(line)
		rest, word := cutLastWord(stack)
		_, twoCounts := parseCount(word)
		twoCounts = twoCounts && rest != "" && !strings.HasSuffix(rest, ";")
		switch unended := number > 1 && !strings.HasSuffix(line, "\n"); {
		case unended && (kind == strayLine || kind == stackLine && !twoCounts && s.stacks > 1 && s.differential()):
			s.cutShort = true
		case kind == strayLine:
			if s.strays++; s.strays == 1 {
				s.firstStray = numberedLine{number, line}
			}
		case kind == badCountLine && s.firstBadCount.number == 0:
			s.firstBadCount = numberedLine{number, line}
		case kind == stackLine:
			s.addStack(stack, count, twoCounts)
		}
	}
	return s
}

func (s *foldedSurvey) addStack(stack string, count foldedCount, twoCounts bool) {
	s.stacks++
	s.total += float64(count.whole) + count.fraction
	s.beginsWithStack = s.beginsWithStack || s.strays == 0 && stack != ""
	if strings.Contains(stack, ";") {
		s.nested++
	}
	if twoCounts {
		s.twoCounts++
	}
	if count.fraction != 0 {
		s.fractions++
	}
}

// differential reports whether the lines are "STACK BEFORE AFTER". Where only some look so, their leaves' names end in a number.
func (s *foldedSurvey) differential() bool { return s.stacks > 0 && s.twoCounts == s.stacks }

func (s *foldedSurvey) mostlyStray() bool {
	return s.strays > s.stacks && (s.stacks == 0 || s.strays > maxStrayLines)
}

// looksFolded reports whether a text that is of no other format should be read as folded stacks.
func (s *foldedSurvey) looksFolded() bool {
	return s.beginsWithStack || s.firstBadCount.number > 0 || s.nested > 0 && !s.mostlyStray()
}

// SurelyFolded reports whether the start of a file is folded stacks, and not other text whose lines end in numbers.
func SurelyFolded(head []byte) bool {
	s := surveyFolded(lines(head))
	return s.strays == 0 && (s.nested > 0 || s.cutShort && strings.Contains(string(head), ";")) || s.strays > 0 && s.nested >= 2*s.strays
}
