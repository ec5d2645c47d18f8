package cli

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progressDelay keeps the bar from flashing up for work that is over at once.
const progressDelay = 200 * time.Millisecond

// progress is a bar of bytes. It shows only on a terminal, and only for long work.
type progress struct {
	terminal    io.Writer
	description string
	began       time.Time
	bar         *progressbar.ProgressBar
}

func newProgress(w io.Writer, description string) *progress {
	p := &progress{description: description, began: time.Now()}
	if file, isFile := w.(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
		p.terminal = w
	}
	return p
}

// set reports how far the work is. total is 0 if it is not known.
func (p *progress) set(done, total int64) {
	if p.terminal == nil || time.Since(p.began) < progressDelay {
		return
	}
	if total <= 0 {
		total = -1
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.terminal), progressbar.OptionSetDescription(p.description),
			progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionSetWidth(20),
			progressbar.OptionThrottle(progressDelay/2), progressbar.OptionClearOnFinish())
	} else if total > 0 && total != p.bar.GetMax64() {
		p.bar.ChangeMax64(total)
	}
	_ = p.bar.Set64(done) // A bar that cannot be drawn costs nothing.
}

func (p *progress) finish() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
