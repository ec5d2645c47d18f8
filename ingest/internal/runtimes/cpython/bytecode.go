package cpython

// role is what an instruction says about a frame that is at it.
type role = byte

const (
	// roleCall may push a frame in the same evaluation loop.
	roleCall role = 'c'
	// roleReturn ends its frame.
	roleReturn role = 'r'
	// roleShim occurs only in the frame that the interpreter puts under __init__.
	roleShim role = 's'
	// roleHidden stands in for another instruction, for a tracer or the JIT, and hides its length.
	roleHidden role = '?'
	roleOther  role = '.'
)

// rolesOf returns the role of each unit of some bytecode, or nil if that cannot be told.
// A cache entry has its instruction's, since 3.11 and 3.12 leave a caller at the last of them.
func (l *layout) rolesOf(bytecode []byte) (roles []role, shim bool) {
	units := len(bytecode) / unitBytes
	roles = make([]role, 0, units)
	for len(roles) < units {
		opcode := bytecode[len(roles)*unitBytes]
		r := l.Roles[opcode]
		if r == roleHidden || r == roleShim {
			return nil, r == roleShim
		}
		for range min(1+int(l.Caches[opcode]-'0'), units-len(roles)) {
			roles = append(roles, r)
		}
	}
	return roles, false
}

func (c *code) mayCall(unit int) bool {
	return c.roles == nil || unit >= 0 && c.roles[unit] == roleCall
}

func (c *code) returnsAt(unit int) bool {
	return c.roles != nil && unit >= 0 && c.roles[unit] == roleReturn
}
