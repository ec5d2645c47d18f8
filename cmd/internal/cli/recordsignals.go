package cli

import (
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// signalRelay passes our signals on to the command that is being recorded.
type signalRelay struct {
	caught      chan os.Signal
	interrupted atomic.Bool
}

// catchSignals keeps signals until there is a process to give them to.
func catchSignals() *signalRelay {
	r := &signalRelay{caught: make(chan os.Signal, 16)}
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(s) { // Under nohup the command must ignore it too.
			signal.Notify(r.caught, s)
		}
	}
	return r
}

func (r *signalRelay) relay(to *os.Process) {
	go func() {
		for s := range r.caught {
			if s == syscall.SIGINT || s == syscall.SIGTERM {
				r.interrupted.Store(true)
			}
			// A terminal signals the command itself, and many programs take a second Ctrl-C as a demand to quit at once.
			if typed := s == syscall.SIGINT || s == syscall.SIGQUIT; !typed || !inForeground(to.Pid) {
				_ = to.Signal(s) // It may have exited.
			}
		}
	}()
}

func inForeground(pid int) bool {
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(terminal)
	foreground, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	group, _ := unix.Getpgid(pid)
	return err == nil && int(foreground) == group
}

// stop reports whether the user asked for the end.
func (r *signalRelay) stop() (interrupted bool) {
	signal.Stop(r.caught)
	close(r.caught)
	return r.interrupted.Load()
}
