package cfi

import (
	"bytes"
	"fmt"
	"math"
)

// Pointer encodings, from the Linux Standard Base, "DWARF Exception Header Encoding".
const (
	encodingWord    = 0x00
	encodingULEB    = 0x01
	encodingU16     = 0x02
	encodingU32     = 0x03
	encodingU64     = 0x04
	encodingSWord   = 0x08
	encodingSLEB    = 0x09
	encodingS16     = 0x0a
	encodingS32     = 0x0b
	encodingS64     = 0x0c
	encodingFormat  = 0x0f
	relativeToField = 0x10
	relativeToData  = 0x30
	relativeMask    = 0x70
)

type byteReader = reader[[]byte]

// common is a CIE: what the entries of many functions share.
type common struct {
	codeAlign    uint64
	dataAlign    int64
	returnColumn uint64
	encoding     byte
	augmented    bool
	signal       bool
	program      byteReader
}

// function is an FDE.
type function struct {
	common
	start, size uint64
	body        byteReader
}

// record is a CIE or an FDE, with only its header read.
type record struct {
	byteReader
	isCommon bool
	commonAt uint64
	// A record of length zero ends .eh_frame.
	empty bool
}

func (s *Section) damaged(offset uint64, what string) error {
	return fmt.Errorf("%v at offset %#x: %s", s.source, offset, what)
}

func (s *Section) record(offset uint64) (record, error) {
	in := byteReader{data: s.data}
	in.take(offset)
	length, idBytes := in.unsigned(4), 4
	if length == math.MaxUint32 {
		if length = in.unsigned(8); !s.isEH() {
			idBytes = 8
		}
	}
	idAt := in.at
	if in.take(length); in.damaged {
		return record{}, s.damaged(offset, "the entry reaches past the end")
	}
	r := record{byteReader: byteReader{data: s.data[:in.at], at: idAt}, empty: length == 0}
	id := r.unsigned(idBytes)
	if s.isEH() {
		r.isCommon, r.commonAt = id == 0, uint64(idAt)-id
	} else {
		r.isCommon, r.commonAt = id == math.MaxUint64>>(64-8*idBytes), id
	}
	return r, nil
}

func (s *Section) common(offset uint64) (common, error) {
	r, err := s.record(offset)
	if err != nil {
		return common{}, err
	}
	version := r.u8()
	const longestAugmentation = 16
	rest := r.data[r.at:]
	augmentation, _, found := bytes.Cut(rest[:min(len(rest), longestAugmentation)], []byte{0})
	if !r.isCommon || !found || version != 1 && version != 3 && version != 4 {
		return common{}, s.damaged(offset, "not a CIE of version 1, 3 or 4")
	}
	r.take(uint64(len(augmentation)) + 1)
	if version == 4 {
		r.take(2) // The sizes of an address and of a segment selector.
	}
	c := common{codeAlign: r.uleb(), dataAlign: r.sleb()}
	if version == 1 {
		c.returnColumn = uint64(r.u8())
	} else {
		c.returnColumn = r.uleb()
	}
	if !s.augment(&c, &r.byteReader, augmentation) || r.damaged {
		return common{}, s.damaged(offset, fmt.Sprintf("unreadable CIE with augmentation %q", augmentation))
	}
	c.program = r.byteReader
	return c, nil
}

func (s *Section) augment(c *common, in *byteReader, letters []byte) bool {
	var data byteReader
	for i, letter := range letters {
		switch {
		case letter == 'z' && i == 0:
			c.augmented, data.data = true, in.take(in.uleb())
		case letter == 'S':
			c.signal = true
		case letter == 'B' || letter == 'G': // The signing key, and tagged stack memory.
		case !c.augmented:
			return false
		case letter == 'R':
			c.encoding = data.u8()
		case letter == 'L':
			data.u8()
		case letter == 'P':
			s.number(&data, data.u8())
		default:
			return true // The length that came with 'z' lets us skip the rest.
		}
	}
	return !data.damaged
}

func (s *Section) function(offset uint64) (function, error) {
	r, err := s.record(offset)
	if err != nil {
		return function{}, err
	}
	if r.isCommon || r.empty {
		return function{}, s.damaged(offset, "not an FDE")
	}
	c, err := s.common(r.commonAt)
	if err != nil {
		return function{}, err
	}
	f := function{common: c, start: s.pointer(&r.byteReader, c.encoding, s.address), size: s.number(&r.byteReader, c.encoding)}
	if c.augmented {
		r.take(r.uleb())
	}
	if r.damaged {
		return function{}, s.damaged(offset, "unreadable FDE")
	}
	f.body = r.byteReader
	return f, nil
}

func (s *Section) number(in *byteReader, encoding byte) uint64 {
	switch format := encoding & encodingFormat; format {
	case encodingWord:
		return in.unsigned(int(s.abi.WordBytes))
	case encodingSWord:
		return uint64(in.signed(int(s.abi.WordBytes)))
	case encodingULEB:
		return in.uleb()
	case encodingSLEB:
		return uint64(in.sleb())
	case encodingU16, encodingU32, encodingU64:
		return in.unsigned(2 << (format - encodingU16))
	case encodingS16, encodingS32, encodingS64:
		return uint64(in.signed(2 << (format - encodingS16)))
	default:
		in.fail()
		return 0
	}
}

// pointer reads an address. The reader's first byte lies at base.
func (s *Section) pointer(in *byteReader, encoding byte, base uint64) uint64 {
	field := base + uint64(in.at)
	value := s.number(in, encoding)
	switch encoding & relativeMask {
	case 0:
	case relativeToField:
		value += field
	case relativeToData:
		value += base
	default:
		in.fail()
	}
	return value & (math.MaxUint64 >> (64 - 8*s.abi.WordBytes))
}
