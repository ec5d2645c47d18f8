package command

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Size is a flag such as 512MiB or 2G.
type Size int64

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([kmgt]?)(i?b?)$`)

// Set reads the flag.
func (s *Size) Set(text string) error {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return errors.New("write a size such as 512MiB or 2GiB")
	}
	number, _ := strconv.ParseFloat(parts[1], 64)
	base := 1024.0
	if parts[3] == "b" {
		base = 1000
	}
	if parts[2] != "" {
		number *= math.Pow(base, float64(strings.Index("kmgt", parts[2])+1))
	}
	if number >= math.MaxInt64 {
		return errors.New("the size is too large")
	}
	*s = Size(number)
	return nil
}

func (s *Size) String() string {
	size, units := int64(*s), []string{"", "KiB", "MiB", "GiB", "TiB"}
	for size != 0 && size%1024 == 0 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return strconv.FormatInt(size, 10) + units[0]
}

// Type names the value in help.
func (*Size) Type() string { return "SIZE" }
