package afdo_test

import (
	"bytes"
	"fmt"
	"log"
	"os"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// Merge two profiles, with today's counting three times as much as last week's.
func Example() {
	today := []byte("main:100:1\n 2: 100 parse:100\n")
	lastWeek := []byte("main:50:1\n 2: 40 parse:40\n 3: 10\n")

	var merged afdo.Profile
	for _, input := range []struct {
		data   []byte
		weight uint64
	}{{today, 3}, {lastWeek, 1}} {
		profile, _, err := afdo.Parse(input.data)
		if err != nil {
			log.Fatal(err)
		}
		merged.Merge(profile, input.weight)
	}
	if err := merged.Write(os.Stdout, afdo.LLVM); err != nil {
		log.Fatal(err)
	}
	// Output:
	// main:350:4
	//  2: 340 parse:340
	//  3: 10
}

// Build a profile, write it for GCC 16, and read it back.
func ExampleProfile_Write() {
	var profile afdo.Profile
	checksum := profile.Function(afdo.Symbol{Name: "checksum", File: "crc.c"})
	checksum.Head = 10
	checksum.Position(afdo.Location{Line: 1}).Count = 10
	step := checksum.Inline(afdo.Callsite{Location: afdo.Location{Line: 3}, Callee: afdo.Symbol{Name: "step", File: "crc.c"}})
	step.Position(afdo.Location{Line: 1}).Count = 4000

	var file bytes.Buffer
	if err := profile.Write(&file, afdo.Gcov3); err != nil {
		log.Fatal(err)
	}
	read, format, err := afdo.Parse(file.Bytes())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(format)
	if err := read.Dump(os.Stdout); err != nil {
		log.Fatal(err)
	}
	// Output:
	// gcov3
	// checksum:crc.c total:4010 head:10 timestamp: 0
	//   1: 10
	//   3: step:crc.c total:4000
	//     1: 4000
}
