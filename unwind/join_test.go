package unwind

import (
	"debug/elf"
	"strings"
	"testing"
)

const (
	rbx, rbp, rip = 3, 6, 16

	// Return addresses and pcs in the functions of x86Space.
	afterEntry, afterLinked, afterFrameless, afterClobbering = textAt + 0x05, textAt + 0x16, textAt + 0x26, textAt + 0x36
	x86Leaf, afterPushLoop, inArgumentLoop                   = textAt + 0x40, textAt + 0x5e, textAt + 0x72
)

// x86Space holds a program with no tables, and a function at every 16 bytes.
func x86Space() *Space {
	var text strings.Builder
	for _, function := range []string{
		"e80b000000f4",                     // call linked; hlt
		"554889e5ffd05dc3",                 // linked: push %rbp; mov %rsp, %rbp; call *%rax; pop %rbp; ret
		"4883ec08ffd04883c408c3",           // frameless: sub $8, %rsp; call *%rax; add $8, %rsp; ret
		"554889fdffd05dc3",                 // clobbering: push %rbp; mov %rdi, %rbp; call *%rax; pop %rbp; ret
		"c3",                               // leaf
		"554889e5eb015048ffc97dfaffd0ffe3", // push %rbp; mov %rsp, %rbp; push %rax in a loop; call *%rax; jmp *%rbx
		"",
		"5b5048ffc975fa53ffe0", // pop %rbx; push %rax in a loop; push %rbx; jmp *%rax
	} {
		text.WriteString(function + strings.Repeat("cc", 16-len(function)/2))
	}
	return spaceOf(x86, must(Compile(Files{Binary: executable(elf.EM_X86_64, text.String())})))
}

func TestFollowChain(t *testing.T) {
	const far = stackAt + 0x10000
	walker, space := NewWalker(), x86Space()
	for _, c := range []struct {
		name             string
		registers, stack values
		words            int
		chain            []uint64
		want             string
	}{
		{
			"a large frame above a leaf that the chain skips", values{rbp: far}, values{0: afterLinked}, 2,
			[]uint64{afterLinked, afterEntry}, "10040 10015 10015 10004 complete",
		},
		{
			"a recursion is counted from the leaf", values{rbp: stackAt + 8}, values{0: afterLinked, 1: far, 2: afterLinked}, 3,
			[]uint64{afterLinked, afterLinked, afterEntry}, "10040 10015 10015 10015 10004 complete",
		},
		{
			"a scrubbed frame pointer, to another stack", values{}, values{0: afterLinked}, 2,
			[]uint64{afterEntry}, "10040 10015 10004 complete",
		},
		{
			"a chain that disagrees with the copy", values{rbp: stackAt + 8}, values{0: afterLinked, 1: far, 2: afterLinked}, 3,
			[]uint64{afterFrameless, afterEntry}, "10040 10015 10015 stack copy ran out",
		},
		{
			"the last frame has no record", values{rbp: far}, values{0: afterFrameless}, 2,
			[]uint64{afterEntry}, "10040 10025 stack copy ran out",
		},
		{
			"a frame beyond the copy has no record", values{rbp: far}, values{0: afterLinked}, 2,
			[]uint64{afterFrameless, afterEntry}, "10040 10015 10025 stack copy ran out",
		},
		{
			"the frame pointer held other data", values{rbp: far + 64}, values{0: afterClobbering, 1: far, 2: afterLinked}, 3,
			[]uint64{afterEntry}, "10040 10035 10015 stack copy ran out",
		},
		{
			"an entry follows no call", values{rbp: far}, values{0: afterLinked}, 2,
			[]uint64{afterLinked, afterLinked + 1, afterEntry}, "10040 10015 10015 stack copy ran out",
		},
		{
			"a missing binary may keep no record", values{rbp: far}, values{0: afterLinked}, 2,
			[]uint64{missingAt + 8, afterEntry}, "10040 10015 20007 binary missing",
		},
	} {
		c.registers[rip] = x86Leaf
		state := stateOf(x86, c.registers, c.stack, c.words)
		frames, stop := walker.Walk(nil, space, state)
		if got := describe(walker.FollowChain(frames, stop, space, state, append([]uint64{x86Leaf}, c.chain...))); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestFollowChainOffASignalStackOnARM64(t *testing.T) {
	walker, space := NewWalker(), programSpace()
	state := stateOf(arm64, values{pc: leaf, lr: sigreturn}, values{context + pc: leaf, context + lr: inOuter}, 102)
	frames, stop := walker.Walk(nil, space, state)
	got := describe(walker.FollowChain(frames, stop, space, state, []uint64{leaf, inOuter, inOuter, inStart}))
	if want := "1001c 10024 1001c 10013 10013 10003 complete"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// What was pushed looks like return addresses, so a rule that miscounts the pushes gives a wrong frame.
func TestCodeThatPushesInALoop(t *testing.T) {
	walker, space := NewWalker(), x86Space()
	for want, state := range map[string][2]values{
		"10040 1005d 10004 complete": {{rip: x86Leaf, rbp: stackAt + 24}, {0: afterPushLoop, 1: afterLinked, 2: afterLinked, 4: afterEntry}},
		"10072 10015 10004 complete": {{rip: inArgumentLoop, rbx: afterLinked, rbp: stackAt + 24}, {0: afterFrameless, 1: afterFrameless, 4: afterEntry}},
	} {
		if got := describe(walker.Walk(nil, space, stateOf(x86, state[0], state[1], 5))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
