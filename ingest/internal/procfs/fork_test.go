package procfs

import (
	"fmt"
	"os/exec"
	"testing"
)

func TestAForkWithoutExecIsRecognized(t *testing.T) {
	shell := exec.CommandContext(t.Context(), "sh", "-c", `(read -r pid rest </proc/self/stat; echo "$pid"; read -r line); true`)
	in, _ := shell.StdinPipe()
	out, _ := shell.StdoutPipe()
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { in.Close(); _ = shell.Wait() }()
	var subshell uint32
	if _, err := fmt.Fscan(out, &subshell); err != nil {
		t.Fatal(err)
	}
	if parent, ok := ForkedFrom(subshell); !ok || int(parent) != shell.Process.Pid {
		t.Errorf("the subshell was forked from %d, %v; want %d", parent, ok, shell.Process.Pid)
	}
	if _, ok := ForkedFrom(uint32(shell.Process.Pid)); ok {
		t.Error("a process that ran another program counts as a fork")
	}
}
