package branch

import "testing"

func TestDecode(t *testing.T) {
	for instruction, c := range map[string]struct{ got, want Branch }{
		"A64 bl .-4":          {A64(0x97ffffff), Branch{Kind: Call, Distance: -4}},
		"A64 b .+8":           {A64(0x14000002), Branch{Kind: Jump, Operand: Always, Distance: 8}},
		"A64 b.ne .-8":        {A64(0x54ffffc1), Branch{Kind: TestAndJump, Distance: -8}},
		"A64 tbz w0, #0, .-4": {A64(0x3607ffe0), Branch{Kind: TestAndJump, Distance: -4}},
		"A64 br x17":          {A64(0xd61f0220), Branch{Kind: JumpRegister, Operand: 17}},
		"A64 ret":             {A64(0xd65f03c0), Branch{Kind: Return, Operand: 30}},
		"A64 retab":           {A64(0xd65f0fff), Branch{Kind: Return, Operand: 30}},
		"A64 nop":             {A64(0xd503201f), Branch{}},
		"A32 bne .":           {A32(0x1afffffe), Branch{Kind: Jump, Operand: 1}},
		"A32 blx .+10":        {A32(0xfb000000), Branch{Kind: Call, flags: switchesSet, Distance: 10}},
		"A32 bx lr":           {A32(0xe12fff1e), Branch{Kind: JumpRegister, Operand: 14}},
		"Thumb b .":           {Thumb16(0xe7fe), Branch{Kind: Jump, Operand: Always}},
		"Thumb cbz r0, .+68":  {Thumb16(0xb300), Branch{Kind: TestAndJump, Distance: 68}},
		"Thumb blx r3":        {Thumb16(0x4798), Branch{Kind: CallRegister}},
		"Thumb svc 0":         {Thumb16(0xdf00), Branch{}},
		"Thumb bl .":          {Thumb32(0xf7ff, 0xfffe), Branch{Kind: Call}},
		"Thumb bne.w .":       {Thumb32(0xf47f, 0xaffe), Branch{Kind: Jump, Operand: 1}},
		"Thumb nop.w":         {Thumb32(0xf3af, 0x8000), Branch{}},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %+v, want %+v", instruction, c.got, c.want)
		}
	}
}

func TestThumbCallOfARMCodeLandsOnAWord(t *testing.T) {
	if got := Thumb32(0xf000, 0xe802).ThumbTarget(0x1002); got != 0x1008 {
		t.Errorf("got %#x, want 0x1008", got)
	}
}
