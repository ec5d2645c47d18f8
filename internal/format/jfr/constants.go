package jfr

// constantMemory is for an entry of the index, with the map's spare room as it grows.
const constantMemory = 80

type constantKey struct {
	class *class
	key   int64
}

// readConstants notes where each constant lies. It finds the checkpoints by walking forward,
// since the chain that links them starts from the last, which a chunk that is cut short lacks.
func (c *Chunk) readConstants() {
	c.constants = map[constantKey]int{}
	for at := headerBytes; at < len(c.data) && c.err == nil; {
		kind, fields, end := c.eventAt(at)
		if kind == checkpointEvent {
			c.readCheckpoint(fields)
		}
		at = end
	}
}

func (c *Chunk) readCheckpoint(r cursor) {
	for range 3 { // Its time, its duration, and the way to the one before.
		r.integer()
	}
	r.byte() // Why it was written.
	for pools := r.count(); pools > 0 && r.work(1); pools-- {
		class := c.classes[r.integer()]
		if class == nil {
			if !c.CutShort { // Else its declaration may have been cut off.
				c.fail(r.at, "a constant has a type that is not declared")
			}
			return
		}
		for n := r.count(); n > 0 && r.work(1); n-- {
			key := constantKey{class, r.integer()}
			if _, known := c.constants[key]; !known && c.take(constantMemory) {
				c.constants[key] = r.at
			}
			r.skipValue(class, 0)
		}
	}
}

// constant returns the value that a key stands for, which may be absent.
func (c *Chunk) constant(class *class, key int64) Value {
	if at, ok := c.constants[constantKey{class, key}]; ok {
		return Value{cursor{c, at}, class}
	}
	return Value{}
}
