package symtab

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/ulikunitz/xz"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/machine"
)

const (
	// maxMiniDebugBytes bounds MiniDebugInfo when decompressed. That of a browser takes some tens of MiB.
	maxMiniDebugBytes = 256 << 20
	// Names may share their bytes, but not this many times over.
	maxNameSharing = 4
)

// Collector gathers the symbols of one binary from its files.
type Collector struct {
	symbols []symbol
	isGo    bool
	// hasStatic says that local functions have symbols too.
	hasStatic bool
}

// Read takes all symbols that a file has, and returns an error for each table that is damaged.
func (c *Collector) Read(image *elfimage.Image) (problems []error) {
	c.isGo = c.isGo || image.Section(".go.buildinfo") != nil || image.Section(".gopclntab") != nil
	for _, source := range []struct {
		name string
		read func(*elfimage.Image) error
	}{{".symtab", c.readStatic}, {".dynsym", c.readDynamic}, {".gnu_debugdata", c.readMiniDebugInfo}} {
		if err := elfimage.Guard(func() error { return source.read(image) }); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", source.name, err))
		}
	}
	return problems
}

func (c *Collector) readStatic(image *elfimage.Image) error {
	table, err := image.SymbolTable(elf.SHT_SYMTAB)
	c.hasStatic = c.hasStatic || table.Len() > 0
	return cmp.Or(err, c.add(image, table))
}

func (c *Collector) readDynamic(image *elfimage.Image) error {
	table, err := image.SymbolTable(elf.SHT_DYNSYM)
	first := len(c.symbols)
	if err = cmp.Or(err, c.add(image, table)); err == nil {
		measureSizeless(image, c.symbols[first:])
		c.addStubs(image, table)
	}
	return err
}

func (c *Collector) readMiniDebugInfo(image *elfimage.Image) error {
	packed, err := image.SectionData(".gnu_debugdata")
	if packed == nil {
		return err
	}
	reader, err := xz.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	data, err := io.ReadAll(io.LimitReader(reader, maxMiniDebugBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxMiniDebugBytes {
		return errors.New("it expands to more than 256 MiB")
	}
	inner, err := elfimage.Parse(data)
	if err != nil {
		return err
	}
	return c.readStatic(inner)
}

func (c *Collector) add(image *elfimage.Image, table elfimage.SymbolTable) error {
	code, room := image.Code(), maxNameSharing*uint64(len(image.Bytes()))
	for i := range table.Len() {
		s := table.At(i)
		kind := elf.ST_TYPE(s.Info)
		isFunction := kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC
		if s.Section == elf.SHN_UNDEF || s.Section == elf.SHN_ABS || !isFunction && kind != elf.STT_NOTYPE && kind != elf.STT_OBJECT {
			continue
		}
		thumb := isFunction && s.Value&machine.ThumbBit(image.Machine) != 0
		if isFunction {
			s.Value &^= machine.ThumbBit(image.Machine)
		}
		end, inCode := code.End(s.Value)
		if !inCode || int(s.Section) < len(image.Sections) && image.Sections[s.Section].Flags&elf.SHF_EXECINSTR == 0 {
			continue
		}
		name := table.Name(i)
		if uint64(len(name)) > room {
			return errors.New("its names add up to far more than the file holds")
		}
		room -= uint64(len(name))
		name, _, _ = strings.Cut(name, "@") // Without its version.
		if name == "" || isMappingSymbol(name) || strings.HasPrefix(name, ".L") {
			continue
		}
		c.symbols = append(c.symbols, symbol{
			name: stubName(name), start: s.Value, size: min(s.Size, end-s.Value), sectionEnd: end,
			local: elf.ST_BIND(s.Info) == elf.STB_LOCAL, untyped: !isFunction, thumb: thumb,
		})
	}
	return nil
}

// isMappingSymbol knows the marks with which ARM tools tell instructions from data, such as "$t" and "$d.1".
func isMappingSymbol(name string) bool {
	return len(name) >= 2 && name[0] == '$' && strings.IndexByte("atdx", name[1]) >= 0 && (len(name) == 2 || name[2] == '.')
}
