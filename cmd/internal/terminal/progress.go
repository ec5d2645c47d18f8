package terminal

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progressDelay keeps the bar from flashing up for work that is over at once.
const progressDelay = 200 * time.Millisecond

// Progress is a bar of bytes. It shows only on a terminal, and only for long work.
type Progress struct {
	terminal    io.Writer
	description string
	began       time.Time
	bar         *progressbar.ProgressBar
}

// NewProgress starts the clock for a bar that w may come to show.
func NewProgress(w io.Writer, description string) *Progress {
	p := &Progress{description: description, began: time.Now()}
	if file, isFile := w.(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
		p.terminal = w
	}
	return p
}

// Set reports how far the work is. total is 0 if it is not known.
func (p *Progress) Set(done, total int64) {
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

// Finish removes the bar.
func (p *Progress) Finish() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
