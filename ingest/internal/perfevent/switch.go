package perfevent

// The records of a context switch, for an event that follows a thread and for one that follows a CPU.
const (
	RecordSwitch        = 14
	RecordSwitchCPUWide = 15
)

// FlagContextSwitch is the bit of Attr.Flags that asks for those records.
const FlagContextSwitch = 1 << 26

const (
	miscSwitchOut = 1 << 13
	miscPreempted = 1 << 14

	softwareContextSwitches = 3
	softwareBPFOutput       = 10
	// summaryTime is the least of the times that perf makes up for the off-CPU totals at the end of a capture.
	summaryTime = 1<<64 - 1<<32
)

// Switch says that a thread left a CPU, or got one.
type Switch struct {
	Time     uint64
	PID, TID uint32
	Out      bool
	// Preempted says that the thread could have run on. Kernels before 4.17 never say so.
	Preempted bool
	// Found marks a thread that was found asleep, whose switch was not seen.
	Found bool
}

// IsSwitch reports whether the record is one of a context switch.
func (r Record) IsSwitch() bool { return r.Type()|1 == RecordSwitchCPUWide }

// Switch decodes the record of a context switch. It fails if the event's records lack the thread or the time.
func (a *Attr) Switch(r Record) (Switch, bool) {
	const needed = SampleTID | SampleTime
	at := HeaderBytes + 8*int(r.Type()-RecordSwitch) // A CPU's record begins with the other thread.
	if a.SampleType&needed != needed || a.Flags&FlagSampleIDAll == 0 || len(r) < at+16 {
		return Switch{}, false
	}
	misc := r.Misc()
	return Switch{
		PID: le.Uint32(r[at:]), TID: le.Uint32(r[at+4:]), Time: le.Uint64(r[at+8:]),
		Out: misc&miscSwitchOut != 0, Preempted: misc&miscPreempted != 0,
	}, true
}

// SamplesSwitches reports whether the event's samples are of threads that are leaving a CPU.
func (e *Event) SamplesSwitches() bool {
	if e.Type == TypeTracepoint {
		name, _ := e.Split()
		return name == "sched:sched_switch"
	}
	return e.Type == TypeSoftware && e.Config == softwareContextSwitches
}

func (a *Attr) isBPFOutput() bool { return a.Type == TypeSoftware && a.Config == softwareBPFOutput }

// IsOffCPUTime reports whether the event is that of perf record --off-cpu, whose periods are nanoseconds.
func (e *Event) IsOffCPUTime() bool {
	if !e.isBPFOutput() {
		return false
	}
	name, _ := e.Split()
	return name == "offcpu-time"
}

// UnpackOffCPUTime replaces a sample of that event by the one in its raw data, where
// newer versions of perf put it. It reports whether the sample is sound.
func (s *Sample) UnpackOffCPUTime() bool {
	if len(s.raw) == 0 {
		return true
	}
	c := Cursor{Rest: s.raw}
	*s = Sample{Mode: ModeUser, PID: c.U32(), TID: c.U32(), Period: c.U64()}
	if s.Chain = c.Words(c.U64(), 1); s.Chain.Len() > 1 { // It begins with ContextUser.
		s.IP = s.Chain.At(1)
	}
	return !c.Short
}
