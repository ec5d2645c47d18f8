package v8

import (
	"bytes"
	"encoding/binary"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// architecture is how V8 uses one kind of machine.
type architecture struct {
	*machine.Arch
	// addressMask removes the signature of a return address.
	addressMask uint64
	// Compiled code links its frame with prologue, and unlinks it with epilogue. At most epilogueTail bytes later, it returns.
	prologue, epilogue []byte
	epilogueTail       uint64
	// frameRule leaves any of V8's frames. If entryRule is set, that leaves the frames by which C++ enters JavaScript.
	frameRule, entryRule *batch.FrameRule
	// variable returns the address of the variable that a getter at pc returns, or 0.
	variable func(code []byte, pc uint64) uint64
	// callees returns what a function at pc may call.
	callees func(code []byte, pc uint64) []uint64
}

var architectures = map[batch.Arch]*architecture{
	batch.Arch(machine.AMD64.ID): {
		Arch:         &machine.AMD64,
		addressMask:  1<<64 - 1,
		prologue:     []byte{0x55, 0x48, 0x89, 0xe5}, // push rbp; mov rbp, rsp
		epilogue:     []byte{0x48, 0x8b, 0xe5, 0x5d}, // mov rsp, rbp; pop rbp
		epilogueTail: 10,
		frameRule:    recordRule(&machine.AMD64, 0),
		variable:     variableAMD64,
		callees:      calleesAMD64,
	},
	batch.Arch(machine.ARM64.ID): {
		Arch:         &machine.ARM64,
		addressMask:  1<<48 - 1,
		prologue:     []byte{0xfd, 0x03, 0x00, 0x91}, // mov x29, sp
		epilogue:     []byte{0xfd, 0x7b, 0xc1, 0xa8}, // ldp x29, x30, [sp], #16
		epilogueTail: 20,
		frameRule:    recordRule(&machine.ARM64, 0),
		entryRule:    recordRule(&machine.ARM64, 18), // x19 to x28, and d8 to d15
		variable:     variableARM64,
		callees:      calleesARM64,
	},
}

// recordRule leaves a frame by its frame record, above which the function has saved so many words.
func recordRule(arch *machine.Arch, savedWords int32) *batch.FrameRule {
	fp := uint32(arch.FP)
	return &batch.FrameRule{
		StackPointer:  &batch.Place{Register: fp, Offset: (2 + savedWords) * wordBytes},
		ReturnAddress: &batch.Place{Register: fp, Offset: wordBytes, Load: true},
		FramePointer:  &batch.Place{Register: fp, Load: true},
	}
}

// framelessRule leaves a function that has no frame. Its return address is in the link register or, without one, at an offset in the stack.
func (a *architecture) framelessRule(offset int32) *batch.FrameRule {
	sp := uint32(a.SP)
	if a.LR != machine.NoRegister {
		return &batch.FrameRule{StackPointer: &batch.Place{Register: sp}, ReturnAddress: &batch.Place{Register: uint32(a.LR)}}
	}
	return &batch.FrameRule{
		StackPointer:  &batch.Place{Register: sp, Offset: offset + wordBytes},
		ReturnAddress: &batch.Place{Register: sp, Offset: offset, Load: true},
	}
}

func variableAMD64(code []byte, pc uint64) uint64 {
	const length = 6
	at := bytes.Index(code, []byte{0x8b, 0x05}) // mov eax or rax, [rip+disp32]
	if at < 0 || at+length > len(code) {
		return 0
	}
	return pc + uint64(at+length) + uint64(int32(binary.LittleEndian.Uint32(code[at+2:])))
}

func variableARM64(code []byte, pc uint64) uint64 {
	var address uint64
	for ; len(code) >= 4; code, pc = code[4:], pc+4 {
		word := binary.LittleEndian.Uint32(code)
		immediate := uint64(word >> 10 & 0xfff)
		switch {
		case word&0x9f000000 == 0x90000000: // adrp
			pages := int32(word>>5<<13|word>>29&3<<11) >> 11
			address = pc&^0xfff + uint64(pages)<<12
		case address == 0:
		case word&0xffc00000 == 0x91000000: // add
			address += immediate
		case word&0xbfc00000 == 0xb9400000: // ldr, whose offset is scaled by its size
			return address + immediate<<(word>>30)
		}
	}
	return 0
}

func calleesAMD64(code []byte, pc uint64) (callees []uint64) {
	const call, length = 0xe8, 5
	for at := 0; at+length <= len(code); at++ {
		if code[at] == call {
			callees = append(callees, pc+uint64(at+length)+uint64(int32(binary.LittleEndian.Uint32(code[at+1:]))))
		}
	}
	return callees
}

func calleesARM64(code []byte, pc uint64) (callees []uint64) {
	for ; len(code) >= 4; code, pc = code[4:], pc+4 {
		if word := binary.LittleEndian.Uint32(code); word>>26 == 0x25 { // bl
			callees = append(callees, pc+uint64(int32(word<<6)>>4))
		}
	}
	return callees
}
