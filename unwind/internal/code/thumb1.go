package code

// Idioms of the Thumb code of processors before ARMv7, which has no wide instructions.

// followsPopOf reports whether the current instruction ends an epilogue that has popped the return address
// into a low register. POP cannot load lr, and cannot return if pushed arguments remain to be freed.
func (s *search) followsPopOf(register uint32) bool {
	const pop, addSP = 0xbc00, 0xb000
	at := s.at - 2
	if s.half(at)&0xff80 == addSP {
		at -= 2
	}
	return register < 8 && s.half(at) == pop|1<<register && s.startsThumbInstruction(at)
}

// GCC makes a small switch of a call to one of these functions, with the table of distances after the call.
var switchHelpers = []struct {
	code string
	// width is that of the table's entries, negated if they are signed.
	width int8
}{
	{"\x02\xb4\x71\x46\x49\x08\x49\x00\x09\x5c", 1},          // __gnu_thumb1_case_uqi
	{"\x02\xb4\x71\x46\x49\x08\x49\x00\x09\x56", -1},         // __gnu_thumb1_case_sqi
	{"\x03\xb4\x71\x46\x49\x08\x40\x00\x49\x00\x09\x5a", 2},  // __gnu_thumb1_case_uhi
	{"\x03\xb4\x71\x46\x49\x08\x40\x00\x49\x00\x09\x5e", -2}, // __gnu_thumb1_case_shi
	{"\x03\xb4\x71\x46\x02\x31\x89\x08\x80\x00\x89\x00", -4}, // __gnu_thumb1_case_si
}

// switchAfter returns where the call before a point jumps to, if it calls one of those.
func (r *Reader) switchAfter(at Point) (target value, ok bool) {
	if !at.Thumb {
		return value{}, false
	}
	helper, direct := r.callTargetThumb(at.Address)
	for _, h := range switchHelpers {
		if direct && r.hasCode(helper.Address, h.code) {
			table, shift := at.Address, uint8(1)
			if h.width == -4 {
				table, shift = (table+2)&^3, 0
			}
			return value{kind: entry, details: details{width: h.width, shift: shift, based: true}, n: int64(table)}, true
		}
	}
	return value{}, false
}

// takesSwitch follows the call just fetched to its cases, if it is such a switch.
func (s *search) takesSwitch() bool {
	target, ok := s.switchAfter(Point{Address: s.pc, Thumb: s.thumb})
	if ok {
		s.arrive(false)
		s.clobber(armLR)
		s.jump(target, false)
	}
	return ok
}
