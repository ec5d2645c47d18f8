package perftest

// JITDump returns a jit-PID.dump of some records.
func JITDump(records ...[]byte) []byte {
	data := Pack(uint32(0x4a695444), uint32(1), uint32(40), uint32(62), 0, 0, 0)
	for _, record := range records {
		data = append(data, record...)
	}
	return data
}

func jitRecord(kind uint32, time uint64, values ...any) []byte {
	body := Pack(values...)
	return Pack(kind, uint32(16+len(body)), time, body)
}

// JITLoad says that 64 bytes of code were put at an address.
func JITLoad(time, address uint64, name string) []byte {
	return jitRecord(0, time, 0, address, address, 64, 0, name, [64]byte{})
}

// JITMove says that 64 bytes of code were moved.
func JITMove(time, from, to uint64) []byte { return jitRecord(1, time, 0, to, from, to, 64, 0) }

// JITSource gives the file and line of the code that is loaded next.
func JITSource(address uint64, file string, line uint32) []byte {
	return jitRecord(2, 0, address, 1, address, line, uint32(0), file)
}
