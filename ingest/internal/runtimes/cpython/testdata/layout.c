// The source of layouts.json. It is compiled against CPython's headers for each architecture, and never run.
// Each constant is named for a field of the Go type layout.
#define Py_BUILD_CORE 1
#define NEED_OPCODE_TABLES
#define NEED_OPCODE_METADATA

// The installed configuration is the host's. These are its settings that depend on the word size.
#include <pyconfig.h>
#undef SIZEOF_LONG
#undef SIZEOF_VOID_P
#undef SIZEOF_SIZE_T
#undef SIZEOF_UINTPTR_T
#undef SIZEOF_PTHREAD_T
#undef ALIGNOF_LONG
#undef ALIGNOF_SIZE_T
#undef HAVE_GCC_UINT128_T
#undef HAVE___UINT128_T
#undef HAVE_GCC_ASM_FOR_X64
#undef HAVE_GCC_ASM_FOR_X87
#define SIZEOF_LONG __SIZEOF_LONG__
#define SIZEOF_VOID_P __SIZEOF_POINTER__
#define SIZEOF_SIZE_T __SIZEOF_SIZE_T__
#define SIZEOF_UINTPTR_T __SIZEOF_POINTER__
#define SIZEOF_PTHREAD_T __SIZEOF_LONG__
#define ALIGNOF_LONG __SIZEOF_LONG__
#define ALIGNOF_SIZE_T __SIZEOF_SIZE_T__

#include <Python.h>
#include <frameobject.h>
#include <opcode.h>
#include <stddef.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>

#define MINOR PY_MINOR_VERSION
#define VALUE(name, value) const unsigned long long layout_##name = (value);
#define FIELD(name, type, field) VALUE(name, offsetof(type, field))

#if MINOR >= 14
#include <internal/pycore_interpframe.h>
#elif MINOR >= 11
#include <internal/pycore_frame.h>
#endif
#if MINOR >= 13
#include <internal/pycore_opcode_metadata.h>
#elif MINOR >= 11
#include <internal/pycore_opcode.h>
#endif

// From 3.13 a process says where these fields are, so the table holds where it says so.
#if MINOR >= 13
#define DESCRIBED(name, type, field, description) FIELD(name, _Py_DebugOffsets, description)
FIELD(FreeThreaded, _Py_DebugOffsets, free_threaded)
#else
#define DESCRIBED(name, type, field, description) FIELD(name, type, field)
#endif

VALUE(Minor, MINOR)
VALUE(Word, sizeof(void *))

DESCRIBED(RuntimeInterpreters, _PyRuntimeState, interpreters.head, runtime_state.interpreters_head)
DESCRIBED(InterpreterNext, PyInterpreterState, next, interpreter_state.next)
DESCRIBED(ThreadNext, PyThreadState, next, thread_state.next)
DESCRIBED(ThreadPthread, PyThreadState, thread_id, thread_state.thread_id)

#if MINOR <= 10
FIELD(InterpreterThreads, PyInterpreterState, tstate_head)
FIELD(ThreadFrame, PyThreadState, frame)
FIELD(FramePrevious, PyFrameObject, f_back)
FIELD(FrameCode, PyFrameObject, f_code)
FIELD(FrameInstruction, PyFrameObject, f_lasti)
FIELD(CodeName, PyCodeObject, co_name)
FIELD(CodeBytecode, PyCodeObject, co_code)
#else
DESCRIBED(InterpreterThreads, PyInterpreterState, threads.head, interpreter_state.threads_head)
DESCRIBED(ThreadTID, PyThreadState, native_thread_id, thread_state.native_thread_id)
DESCRIBED(FramePrevious, _PyInterpreterFrame, previous, interpreter_frame.previous)
DESCRIBED(FrameCode, _PyInterpreterFrame, f_code, interpreter_frame.executable)
DESCRIBED(FrameInstruction, _PyInterpreterFrame, prev_instr, interpreter_frame.instr_ptr)
DESCRIBED(CodeName, PyCodeObject, co_qualname, code_object.qualname)
DESCRIBED(CodeBytecode, PyCodeObject, co_code_adaptive, code_object.co_code_adaptive)
#endif

#if MINOR == 9
FIELD(FrameState, PyFrameObject, f_executing)
VALUE(StateMark, 1)
FIELD(CodeLines, PyCodeObject, co_lnotab)
#else
DESCRIBED(CodeLines, PyCodeObject, co_linetable, code_object.linetable)
#endif

#if MINOR == 10
FIELD(FrameState, PyFrameObject, f_state)
VALUE(StateMark, FRAME_EXECUTING)
FIELD(ThreadCFrame, PyThreadState, cframe)
FIELD(FrameStackDepth, PyFrameObject, f_stackdepth)
FIELD(ThreadRootCFrame, PyThreadState, root_cframe)
FIELD(CFramePrevious, CFrame, previous)
#elif MINOR == 11 || MINOR == 12
FIELD(ThreadCFrame, PyThreadState, cframe)
FIELD(CFramePrevious, _PyCFrame, previous)
FIELD(CFrameFrame, _PyCFrame, current_frame)
#elif MINOR >= 13
FIELD(ThreadFrame, _Py_DebugOffsets, thread_state.current_frame)
#endif

#if MINOR == 11
FIELD(FrameState, _PyInterpreterFrame, is_entry)
VALUE(StateMark, 1)
#elif MINOR >= 12
DESCRIBED(FrameState, _PyInterpreterFrame, owner, interpreter_frame.owner)
FIELD(CodeVersion, PyCodeObject, co_version)
#if MINOR >= 14
VALUE(StateMark, FRAME_OWNED_BY_INTERPRETER)
VALUE(ReferenceTags, Py_TAG_BITS)
#else
VALUE(StateMark, FRAME_OWNED_BY_CSTACK)
#endif
#endif

DESCRIBED(CodeFile, PyCodeObject, co_filename, code_object.filename)
DESCRIBED(CodeFirstLine, PyCodeObject, co_firstlineno, code_object.firstlineno)

FIELD(ObjectType, PyObject, ob_type)
FIELD(ObjectSize, PyVarObject, ob_size)
FIELD(TypeName, PyTypeObject, tp_name)
FIELD(BytesData, PyBytesObject, ob_sval)
FIELD(TextLength, PyASCIIObject, length)
FIELD(TextState, PyASCIIObject, state)
FIELD(TextPointer, PyUnicodeObject, data)
VALUE(TextASCIIData, sizeof(PyASCIIObject))
VALUE(TextCompactData, sizeof(PyCompactUnicodeObject))

// A bit field has no offset, so each of these is an object with one such field set.
const PyASCIIObject mask_TextKindMask = {.state.kind = 7};
const PyASCIIObject mask_TextCompactMask = {.state.compact = 1};
const PyASCIIObject mask_TextASCIIMask = {.state.ascii = 1};

// The role of each unspecialized opcode; see bytecode.go.
#if MINOR >= 11
const char roles[256] = {
    [CALL] = 'c', [RETURN_VALUE] = 'r', [RETURN_GENERATOR] = 'r',
#if MINOR <= 13
    [BINARY_SUBSCR] = 'c',
#else
    [BINARY_OP] = 'c',
#endif
#if MINOR >= 12
    [CALL_FUNCTION_EX] = 'c', [LOAD_ATTR] = 'c', [FOR_ITER] = 'c', [SEND] = 'c',
    [MIN_INSTRUMENTED_OPCODE ... 255] = '?',
#endif
#ifdef RETURN_CONST
    [RETURN_CONST] = 'r',
#endif
#if MINOR >= 13
    [CALL_KW] = 'c', [ENTER_EXECUTOR] = '?', [EXIT_INIT_CHECK] = 's',
#endif
};
#endif
