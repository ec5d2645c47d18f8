package jfr

import "strconv"

// layout is how the values of a type are written.
type layout int

const (
	layoutFields layout = iota
	layoutInteger
	layoutFixed
	layoutString
)

// class is a type that a chunk declares: an event, a structure or a primitive.
type class struct {
	name   string
	layout layout
	// width is the bytes of a fixed layout.
	width  int
	fields []field
}

type field struct {
	name    string
	classID int64
	class   *class
	// pooled says that the field holds the key of a constant.
	pooled, array bool
}

var primitives = map[string]class{
	"boolean": {layout: layoutFixed, width: 1}, "byte": {layout: layoutFixed, width: 1},
	"float": {layout: layoutFixed, width: 4}, "double": {layout: layoutFixed, width: 8},
	"char": {layout: layoutInteger}, "short": {layout: layoutInteger}, "int": {layout: layoutInteger}, "long": {layout: layoutInteger},
	"java.lang.String": {layout: layoutString},
}

// What the declarations keep in memory, with the spare room of their tables.
const (
	stringMemory = 32
	classMemory  = 160
	fieldMemory  = 128
)

// declarations reads a metadata event: a table of strings, then a tree of elements whose names and attributes are indexes into it.
type declarations struct {
	cursor
	strings []string
}

func (c *Chunk) readMetadata(at int) {
	kind, fields, _ := c.eventAt(at)
	if kind != metadataEvent {
		c.fail(at, "its types are not where its header says")
	}
	d := declarations{cursor: fields}
	for range 3 { // Its time, duration and number.
		d.integer()
	}
	for n := d.count(); n > 0 && d.work(1); n-- {
		text := d.text(d.byte())
		if c.take(stringMemory + int64(len(text))) {
			d.strings = append(d.strings, text)
		}
	}
	c.classes = map[int64]*class{}
	d.element(nil, 0)
	for _, class := range c.classes {
		for i := range class.fields {
			f := &class.fields[i]
			if f.class = c.classes[f.classID]; f.class == nil {
				c.fail(at, "a field has a type that is not declared")
			}
		}
	}
	if len(c.classes) == 0 {
		c.fail(at, "it declares no types")
	}
}

func (d *declarations) string() string {
	index := d.integer()
	if index < 0 || index >= int64(len(d.strings)) {
		d.chunk.fail(d.at, "a declaration names a string that is not there")
		return ""
	}
	return d.strings[index]
}

// element reads an element and those within it. owner is the class that it lies directly in, if any.
func (d *declarations) element(owner *class, depth int) {
	if depth > maxNesting {
		d.chunk.fail(d.at, "its declarations nest too deeply")
	}
	kind := d.string()
	var id int64
	var f field
	for n := d.count(); n > 0 && d.work(1); n-- {
		switch key, value := d.string(), d.string(); key {
		case "name":
			f.name = value
		case "id":
			id = typeID(value)
		case "class":
			f.classID = typeID(value)
		case "constantPool":
			f.pooled = value == "true"
		case "dimension":
			f.array = value == "1"
		}
	}
	var declared *class
	switch {
	case kind == "class" && d.work(len(f.name)/8) && d.chunk.take(classMemory):
		declared = new(primitives[f.name])
		declared.name, d.chunk.classes[id] = f.name, declared
	case kind == "field" && owner != nil && d.chunk.take(fieldMemory):
		owner.fields = append(owner.fields, f)
	}
	for n := d.count(); n > 0 && d.work(1); n-- {
		d.element(declared, depth+1)
	}
}

// typeID returns -1, which no event has, for a text that is no number.
func typeID(text string) int64 {
	const maxDigits = 20
	id, err := strconv.ParseInt(text[:min(len(text), maxDigits)], 10, 64)
	if err != nil {
		return -1
	}
	return id
}
