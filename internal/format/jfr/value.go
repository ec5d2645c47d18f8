package jfr

import "iter"

// Value is an event, a constant, or a field of one. The zero Value is absent: its fields are absent too, and it reads as 0 or "".
type Value struct {
	start cursor
	class *class
}

// Type returns the name of the value's type, such as "jdk.ExecutionSample", or "" if it is absent.
func (v Value) Type() string {
	if v.class == nil {
		return ""
	}
	return v.class.name
}

// Place tells a constant from the others of its chunk. It is 0 for an absent value.
func (v Value) Place() int { return v.start.at }

// seek returns the named field and a cursor at it, or nil.
func (v Value) seek(name string) (*field, cursor) {
	r := v.start
	for i := 0; v.class != nil && i < len(v.class.fields) && r.work(1); i++ {
		f := &v.class.fields[i]
		if f.name == name {
			return f, r
		}
		r.skipField(f, 0)
	}
	return nil, r
}

// item returns the value at a cursor, or the constant that it names.
func (f *field) item(r cursor) Value {
	if f.pooled {
		return r.chunk.constant(f.class, r.integer())
	}
	return Value{r, f.class}
}

// Field returns the named field, unless that is an array.
func (v Value) Field(name string) Value {
	if f, r := v.seek(name); f != nil && !f.array {
		return f.item(r)
	}
	return Value{}
}

// Items returns those of the named array.
func (v Value) Items(name string) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		f, r := v.seek(name)
		if f == nil || !f.array {
			return
		}
		for n := r.count(); n > 0 && r.work(1) && yield(f.item(r)); n-- {
			r.skipItem(f, 0)
		}
	}
}

// Int returns an integer, or 1 for true.
func (v Value) Int() int64 {
	switch v.Type() {
	case "long":
		return v.start.integer()
	case "int", "short", "char":
		return int64(int32(v.start.integer()))
	case "boolean", "byte":
		return int64(v.start.byte())
	}
	return 0
}

// Text returns a string, or the only field of a type that wraps one, as a symbol or a thread's state does. It may not be valid UTF-8.
func (v Value) Text() string {
	// A wrapper, its string, and the constant that this names.
	for hops := 0; hops < 3 && v.class != nil; hops++ {
		switch {
		case v.class.layout == layoutString:
			encoding := v.start.byte()
			if encoding != pooledString {
				return v.start.text(encoding)
			}
			v = v.start.chunk.constant(v.class, v.start.integer())
		case len(v.class.fields) == 1 && !v.class.fields[0].array:
			v = v.class.fields[0].item(v.start)
		}
	}
	return ""
}
