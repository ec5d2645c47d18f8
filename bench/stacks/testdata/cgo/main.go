// A program that spends its time off its goroutine's stack: in C, in the vDSO and on the system stack.
package main

/*
static volatile long sink;
__attribute__((noinline)) static void spin(void) { for (int i = 0; i < 100000; i++) sink += i; }
void work(void) { spin(); sink++; }
*/
import "C"

import (
	"fmt"
	"os"
	"runtime"
	"time"
)

//go:noinline
func inC() { C.work() }

//go:noinline
func inClock() {
	for range 2000 {
		time.Now()
	}
}

//go:noinline
func onSystemStack() {
	var callers [32]uintptr
	for range 400 {
		runtime.Callers(0, callers[:])
	}
}

func main() {
	duration, err := time.ParseDuration(os.Args[1])
	if err != nil {
		panic(err)
	}
	fmt.Println("running")
	for end := time.Now().Add(duration); time.Now().Before(end); {
		inC()
		inClock()
		onSystemStack()
	}
}
