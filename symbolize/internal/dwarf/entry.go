package dwarf

// maxAttributes bounds the work that one byte of .debug_info can ask for. Compilers stay under 30.
const maxAttributes = 256

// encoding is what the size of a value depends on, beside its form.
type encoding struct {
	version                   int
	addressBytes, offsetBytes int
}

const variableSize = -1

func (e encoding) sizeOf(f form) int {
	switch f {
	case formFlagPresent, formImplicitConst:
		return 0
	case formData1, formFlag, formRef1, formStrx1, formAddrx1:
		return 1
	case formData2, formRef2, formStrx2, formAddrx2:
		return 2
	case formStrx3, formAddrx3:
		return 3
	case formData4, formRef4, formRefSup4, formStrx4, formAddrx4:
		return 4
	case formData8, formRef8, formRefSig8, formRefSup8:
		return 8
	case formData16:
		return 16
	case formAddr:
		return e.addressBytes
	case formRefAddr:
		if e.version == 2 {
			return e.addressBytes
		}
		return e.offsetBytes
	case formStrp, formSecOffset, formStrpSup, formLineStrp, formGNURefAlt, formGNUStrpAlt:
		return e.offsetBytes
	default:
		return variableSize
	}
}

// value is an attribute as it is encoded. For a string in place, number is its offset.
type value struct {
	form   form
	number uint64
}

func (e encoding) read(r *reader, f form) value {
	start := uint64(r.at)
	switch f {
	case formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUAddrIndex, formGNUStrIndex:
		return value{f, r.uleb()}
	case formSdata:
		return value{f, uint64(r.sleb())}
	case formString:
		r.text()
	case formExprloc, formBlock:
		r.skip(r.uleb())
	case formBlock1:
		r.skip(r.fixed(1))
	case formBlock2:
		r.skip(r.fixed(2))
	case formBlock4:
		r.skip(r.fixed(4))
	case formData16:
		r.skip(16)
	case formIndirect:
		if f = form(r.uleb()); f == formIndirect {
			fail("an indirect form at %#x is indirect again", start)
		}
		return e.read(r, f)
	default:
		size := e.sizeOf(f)
		if size == variableSize {
			fail("unknown form %#x at %#x", f, start)
		}
		return value{f, r.fixed(size)}
	}
	return value{f, start}
}

type attribute struct {
	form     form
	slot     slot
	size     int8
	constant uint64 // The value, if size is 0.
}

// abbreviation is the shape of the entries that carry its code (section 7.5.3).
type abbreviation struct {
	tag         uint64
	hasChildren bool
	size        int    // Of all attributes, or variableSize.
	slots       uint32 // One bit for each that it fills.
	attributes  []attribute
}

func (a *abbreviation) has(s slot) bool { return a.slots&(1<<s) != 0 }

// abbreviations is one table. Codes nearly always count up from 1.
type abbreviations struct {
	dense  []abbreviation
	sparse map[uint64]*abbreviation
}

func readAbbreviations(r *reader, e encoding) *abbreviations {
	table := &abbreviations{dense: make([]abbreviation, 0, 32)}
	var pool []attribute
	var scratch [maxAttributes]attribute
	for r.left() > 0 {
		code := r.uleb()
		if code == 0 {
			break
		}
		a := abbreviation{tag: r.uleb(), hasChildren: r.byte() != 0}
		attributes := a.readAttributes(r, e, scratch[:0])
		if len(attributes) > cap(pool)-len(pool) {
			pool = make([]attribute, 0, maxAttributes)
		}
		pool = append(pool, attributes...)
		a.attributes = pool[len(pool)-len(attributes):]
		if code == uint64(len(table.dense))+1 {
			table.dense = append(table.dense, a)
			continue
		}
		if table.sparse == nil {
			table.sparse = map[uint64]*abbreviation{}
		}
		table.sparse[code] = new(a)
	}
	return table
}

func (a *abbreviation) readAttributes(r *reader, e encoding, attributes []attribute) []attribute {
	for {
		name, f := r.uleb(), form(r.uleb())
		if name == 0 && f == 0 {
			return attributes
		}
		if len(attributes) == maxAttributes {
			fail("an abbreviation has more than %d attributes", maxAttributes)
		}
		next := attribute{form: f, slot: slotOf(name), size: int8(e.sizeOf(f)), constant: 1}
		if f == formImplicitConst {
			next.constant = uint64(r.sleb())
		}
		if next.size == variableSize {
			a.size = variableSize
		} else if a.size != variableSize {
			a.size += int(next.size)
		}
		a.slots |= 1 << next.slot
		attributes = append(attributes, next)
	}
}

// next reads the code that starts an entry. It returns nil for the end of a list of siblings.
func (t *abbreviations) next(r *reader) *abbreviation {
	code := r.uleb()
	if code-1 < uint64(len(t.dense)) {
		return &t.dense[code-1]
	}
	if code == 0 {
		return nil
	}
	a := t.sparse[code]
	if a == nil {
		fail("unknown abbreviation %d before %#x", code, r.at)
	}
	return a
}

// entry is the attributes that we need of one debugging information entry.
type entry struct {
	*abbreviation
	values [slotCount]value
}

// number returns a constant, or 0 if the entry has none.
func (e *entry) number(s slot) uint64 {
	if !e.has(s) {
		return 0
	}
	return e.values[s].number
}

func (e encoding) skipEntry(r *reader, a *abbreviation) {
	if a.size != variableSize {
		r.at += a.size
		return
	}
	for i := range a.attributes {
		if attribute := &a.attributes[i]; attribute.size != variableSize {
			r.at += int(attribute.size)
		} else {
			e.read(r, attribute.form)
		}
	}
}

func (e encoding) readEntry(r *reader, a *abbreviation, into *entry) {
	into.abbreviation = a
	for i := range a.attributes {
		switch attribute := &a.attributes[i]; {
		case attribute.size == variableSize:
			into.values[attribute.slot] = e.read(r, attribute.form)
		case attribute.slot == slotNone:
			r.at += int(attribute.size)
		case attribute.size == 0:
			into.values[attribute.slot] = value{attribute.form, attribute.constant}
		default:
			into.values[attribute.slot] = value{attribute.form, r.fixed(int(attribute.size))}
		}
	}
}
