package v8

import (
	"fmt"

	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
)

const (
	constantPrefix      = "v8dbg_"
	majorSymbol         = "_ZN2v88internal7Version6major_E"
	minorSymbol         = "_ZN2v88internal7Version6minor_E"
	bytecodeSizesSymbol = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE"
)

// Offsets that are the same in every release we know, given whole pointers.
const (
	wordBytes = 8

	mapInstanceType = 12
	arrayLength     = 8
	arrayData       = 16

	stringLength       = 12
	stringData         = 16 // The characters, or the first field of any other shape.
	stringSecond       = 24 // A cons's second half, a slice's offset, or the characters of an external string.
	sharedFunctionData = 8
	wrapperShared      = 8
	debugInfoScript    = 24
	scriptSource       = 8
	scriptName         = 16
	scriptLineOffset   = 24
	scriptID           = 64
	interpreterCode    = 8 // InterpreterData's bytecode.

	// These lie below a frame pointer.
	frameContext        = 8 // Or the type of a frame that has no function.
	frameFunction       = 16
	frameBytecode       = 32
	frameBytecodeOffset = 40
)

// class is a kind of heap object that we read.
type class uint8

const (
	unreadable class = iota
	otherClass
	stringClass
	functionClass
	sharedClass // SharedFunctionInfo: what the closures of one function share.
	sharedWrapperClass
	scopeClass
	scriptClass
	debugInfoClass
	bytecodeClass
	interpreterDataClass
	codeClass
	streamClass
	bytesClass
	arrayClass
)

var classSymbols = map[string]class{
	"SharedFunctionInfo__SHARED_FUNCTION_INFO":                sharedClass,
	"SharedFunctionInfoWrapper__SHARED_FUNCTION_INFO_WRAPPER": sharedWrapperClass,
	"TrustedWeakFixedArray__TRUSTED_WEAK_FIXED_ARRAY":         arrayClass,
	"ScopeInfo__SCOPE_INFO":                                   scopeClass,
	"Script__SCRIPT":                                          scriptClass,
	"DebugInfo__DEBUG_INFO":                                   debugInfoClass,
	"BytecodeArray__BYTECODE_ARRAY":                           bytecodeClass,
	"InterpreterData__INTERPRETER_DATA":                       interpreterDataClass,
	"Code__CODE":                                              codeClass,
	"InstructionStream__INSTRUCTION_STREAM":                   streamClass,
	"ByteArray__BYTE_ARRAY":                                   bytesClass,
	"TrustedByteArray__TRUSTED_BYTE_ARRAY":                    bytesClass,
	"TrustedFixedArray__TRUSTED_FIXED_ARRAY":                  arrayClass,
	"FixedArray__FIXED_ARRAY":                                 arrayClass,
	"WeakFixedArray__WEAK_FIXED_ARRAY":                        arrayClass,
	"ProtectedFixedArray__PROTECTED_FIXED_ARRAY":              arrayClass,
}

const (
	firstNonString = 128
	// functionTypes counts the types from JS_FUNCTION_TYPE on: functions, and each kind of constructor.
	functionTypes = 18
)

// layout says where one build of V8 keeps things.
type layout struct {
	release
	classes map[uint16]class

	functionShared uint64
	bytecodeData   uint64
	// baselineKind is Sparkplug's kind of code. Those above it are optimized.
	baselineKind uint64
	// regExpMarker marks the frames of compiled regular expressions. It is 0 before V8 11.
	regExpMarker tagged
	// The interpreter's registers. V8 and DWARF number them alike.
	bytecodeRegister, bytecodeOffsetRegister int
	// bytecodeSizes has a row for each width of operands, and in it a size for each opcode. It may be empty.
	bytecodeSizes []byte
}

func readLayout(process *runtimes.Process) (*layout, error) {
	lookUp := func(symbol string) (uint64, bool) {
		found, ok := process.Binary.Symbol(symbol)
		if !ok {
			return 0, false
		}
		return process.Memory.Uint(found.Address, 4), true
	}
	var missing string
	constant := func(name string) uint64 {
		value, ok := lookUp(constantPrefix + name)
		if !ok {
			missing = constantPrefix + name
		}
		return value
	}

	major, versioned := lookUp(majorSymbol)
	minor, _ := lookUp(minorSymbol)
	release, known := releases[[2]uint64{major, minor}]
	l := &layout{
		release:                release,
		classes:                map[uint16]class{},
		functionShared:         constant("class_JSFunction__shared__SharedFunctionInfo"),
		bytecodeData:           constant("class_BytecodeArray__data__uintptr_t"),
		baselineKind:           constant("CodeKindBaseline"),
		bytecodeRegister:       int(constant("InterpreterBytecodeArrayRegister") % 32),
		bytecodeOffsetRegister: int(constant("InterpreterBytecodeOffsetRegister") % 32),
	}
	for name, class := range classSymbols {
		if instanceType, ok := lookUp(constantPrefix + "type_" + name + "_TYPE"); ok {
			l.classes[uint16(instanceType)] = class
		}
	}
	regExpType, _ := lookUp(constantPrefix + "frametype_IrregexpFrame")
	l.regExpMarker = tagged(regExpType << 1)
	firstFunction := uint16(constant("type_JSFunction__JS_FUNCTION_TYPE"))
	for i := range uint16(functionTypes) {
		l.classes[firstFunction+i] = functionClass
	}
	if sizes, ok := process.Binary.Symbol(bytecodeSizesSymbol); ok && sizes.Size <= operandWidths*256 {
		l.bytecodeSizes = make([]byte, sizes.Size)
		process.Memory.Read(sizes.Address, l.bytecodeSizes)
	}
	taggedBytes := constant("TaggedSize")

	switch err := process.Memory.TakeErr(); {
	case err != nil:
		return nil, err
	case !versioned:
		return nil, fmt.Errorf("a V8 that hides its version is %w", runtimes.ErrUnsupported)
	case !known:
		return nil, fmt.Errorf("V8 %d.%d is %w", major, minor, runtimes.ErrUnsupported)
	case missing != "":
		return nil, fmt.Errorf("V8 without %s is %w", missing, runtimes.ErrUnsupported)
	case taggedBytes != wordBytes:
		return nil, fmt.Errorf("V8 with compressed pointers is %w", runtimes.ErrUnsupported)
	}
	return l, nil
}
