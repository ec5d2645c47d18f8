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
	// maxCredit is the size of the bucket: the CPU time that uploads start with, and the most that they can accumulate.
	maxCredit = 3 * time.Second
)

// budget paces uploads by the CPU time of this process.
//
// It is a token bucket of CPU time. A file is sent in one piece, so that no request is left half sent.
// One that costs more than the credit may still be sent if there is no debt, and its cost becomes the debt.
// Half of each refill repays the debt, so small files keep going meanwhile.
type budget struct {
	cpus float64
	// clocks returns the time, and the CPU time that the process has used.
	clocks func() (time.Time, time.Duration)
	at     time.Time
	used   time.Duration

	credit, debt time.Duration
	// rate is the latest rate of refill, in CPU seconds a second.
	rate float64
	// bytes and spent add up recent uploads, which tell the cost of the next.
	bytes int64
	spent time.Duration
}

func newBudget() *budget {
	b := &budget{cpus: float64(runtime.NumCPU()), clocks: processClocks, credit: maxCredit, bytes: 1 << 20, spent: 10 * time.Millisecond}
	b.at, b.used = b.clocks()
	return b
}

func processClocks() (time.Time, time.Duration) {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for a bad pointer.
	return time.Now(), time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// refill credits the part of hostShare that sampling has not used.
// Sampling works in bursts, so a short interval is not measured.
func (b *budget) refill() {
	const shortest = 10 * time.Second
	now, used := b.clocks()
	elapsed := now.Sub(b.at)
	if elapsed < shortest {
		return
	}
	b.rate = max(hostShare*b.cpus-float64(used-b.used)/float64(elapsed), leastShare*b.cpus)
	added := time.Duration(b.rate * float64(elapsed))
	repaid := min(b.debt, max(added/2, b.credit+added-maxCredit))
	b.at, b.used = now, used
	b.debt -= repaid
	b.credit = min(b.credit+added-repaid, maxCredit)
}

func (b *budget) cost(size int64) time.Duration {
	return time.Duration(float64(b.spent) * float64(size) / float64(b.bytes))
}

// after returns the budget as it will be if nothing is spent for a while.
func (b *budget) after(wait time.Duration) *budget {
	later := *b
	later.credit = min(b.credit+time.Duration(b.rate*float64(wait))/2, maxCredit)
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

// charge deducts the cost of a finished upload. since is the process's CPU time when the upload began.
func (b *budget) charge(size int64, since time.Duration) {
	_, used := b.clocks()
	cost := used - since
	b.take(cost)
	b.used += cost
	// Older uploads decay by an eighth each time.
	b.bytes, b.spent = b.bytes-b.bytes/8+size, b.spent-b.spent/8+cost
}
