package agent

import (
	"runtime"
	"syscall"
	"time"
)

const (
	// hostShare is what sampling and uploads together may take of the host's CPUs.
	hostShare = 0.0019
	// leastShare is left to uploads however much sampling takes, as it may at a high frequency.
	leastShare = 0.0001
	// allowance is the CPU time that uploads start with, and the most that they can save up.
	allowance = 3 * time.Second
)

// budget paces uploads by the CPU time of this process.
//
// A file goes in one piece, so that no request is left half sent. One that costs more than
// has been saved may go on loan. Half of the income repays that, so small files keep going meanwhile.
type budget struct {
	cpus float64
	// clocks returns the time, and the CPU time that the process has used.
	clocks func() (time.Time, time.Duration)
	at     time.Time
	used   time.Duration

	credit, debt time.Duration
	// rate is the latest income, in CPU seconds a second.
	rate float64
	// bytes and spent add up recent uploads, which tell the cost of the next.
	bytes int64
	spent time.Duration
}

func newBudget() *budget {
	b := &budget{cpus: float64(runtime.NumCPU()), clocks: processClocks, credit: allowance, bytes: 1 << 20, spent: 10 * time.Millisecond}
	b.at, b.used = b.clocks()
	return b
}

func processClocks() (time.Time, time.Duration) {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for a bad pointer.
	return time.Now(), time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// earn adds what sampling has left of the share. Sampling works in bursts, so a short time says nothing.
func (b *budget) earn() {
	const shortest = 10 * time.Second
	now, used := b.clocks()
	elapsed := now.Sub(b.at)
	if elapsed < shortest {
		return
	}
	b.rate = max(hostShare*b.cpus-float64(used-b.used)/float64(elapsed), leastShare*b.cpus)
	income := time.Duration(b.rate * float64(elapsed))
	repaid := min(b.debt, max(income/2, b.credit+income-allowance))
	b.at, b.used, b.debt, b.credit = now, used, b.debt-repaid, min(b.credit+income-repaid, allowance)
}

func (b *budget) cost(size int64) time.Duration {
	return time.Duration(float64(b.spent) * float64(size) / float64(b.bytes))
}

// after returns the budget as it will be if nothing is spent for a while.
func (b *budget) after(wait time.Duration) *budget {
	later := *b
	later.credit = min(b.credit+time.Duration(b.rate*float64(wait))/2, allowance)
	return &later
}

func (b *budget) affords(size int64) bool { return b.cost(size) <= b.credit || b.debt == 0 }

func (b *budget) take(cost time.Duration) {
	if cost <= b.credit {
		b.credit -= cost
	} else {
		b.debt += cost
	}
}

// charge pays for an upload that began when the process had used the CPU time since.
func (b *budget) charge(size int64, since time.Duration) {
	_, used := b.clocks()
	cost := used - since
	b.take(cost)
	b.used += cost
	b.bytes, b.spent = b.bytes-b.bytes/8+size, b.spent-b.spent/8+cost
}
