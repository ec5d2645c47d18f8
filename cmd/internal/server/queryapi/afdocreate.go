package queryapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/cmd/internal/ondemand"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// Names that clients share.
const (
	CreateRoute = afdoRoute + "/create"
	// SummaryHeader says what a profile was made from.
	SummaryHeader = "Fleetprof-Summary"
)

const (
	// createWithin includes the wait for a slot. It is less than clients wait.
	createWithin = 5 * time.Minute
	// maxNotes keeps the headers small enough for proxies.
	maxNotes = 10
)

var (
	createParameters = []string{"binary", "build-id", "format", "event", "select", "from", "to", "previous"}
	errTooSlow       = fmt.Errorf("the profile was not ready in %.0f minutes; choose a shorter time or one build ID, or use --store", createWithin.Minutes())
)

type creator struct {
	routes
	symbolizer *symbolize.Symbolizer
}

// MountCreate adds the route that makes AutoFDO profiles on demand. It makes one at a time,
// in a slot of its own, so that builds never keep queries waiting.
func MountCreate(handle func(pattern string, handler http.Handler), engine *query.Engine, symbolizer *symbolize.Symbolizer) {
	c := &creator{routes{engine, make(chan struct{}, 1), newSnapshots(engine)}, symbolizer}
	handle("GET "+CreateRoute, handler(c.createInTime))
}

func (c *creator) createInTime(w http.ResponseWriter, request *http.Request) error {
	ctx, cancel := context.WithTimeout(request.Context(), createWithin)
	defer cancel()
	err := c.withSlot(c.recovering(c.create))(w, request.WithContext(ctx))
	if errors.Is(err, context.DeadlineExceeded) {
		return errTooSlow
	}
	return err
}

func (c *creator) create(w http.ResponseWriter, request *http.Request) error {
	values, err := parameters(request)
	if err != nil {
		return err
	}
	asked, err := parseCreate(values)
	if err != nil {
		return err
	}
	rows, err := ondemand.ParseRows(values.Get("select"), values.Get("from"), values.Get("to"), time.Now())
	if err != nil {
		return err
	}
	asked.Store = c.engine.Store
	counts, err := asked.Count(request.Context(), rows, cmp.Or(c.engine.MaxBytes, query.DefaultMaxBytes))
	if err != nil {
		return err
	}
	profile, err := asked.Make(request.Context(), counts, c.symbolizer)
	if err != nil {
		return err
	}
	var data bytes.Buffer
	if err := profile.Write(&data); err != nil {
		return err
	}
	w.Header().Set(SummaryHeader, safetext.Printable(profile.Summary))
	for _, note := range shortened(profile.Notes) {
		w.Header().Add(NoteHeader, safetext.Printable(note))
	}
	name := path.Base(asked.Wanted.Name) + "." + string(asked.Format)
	return serveProfile(w, request, name, io.NewSectionReader(bytes.NewReader(data.Bytes()), 0, int64(data.Len())))
}

// shortened keeps the last notes: the first are about single builds, of which there may be any number.
func shortened(notes []string) []string {
	if len(notes) <= maxNotes {
		return notes
	}
	dropped := len(notes) - maxNotes
	return append([]string{fmt.Sprintf("warning: %d more warnings are not shown; --store lists them", dropped)}, notes[dropped:]...)
}

func parseCreate(values url.Values) (*ondemand.Request, error) {
	for name, given := range values {
		if !slices.Contains(createParameters, name) {
			return nil, &query.ParameterError{Name: fmt.Sprintf("%.40q", name), Err: errors.New("there is no such parameter; they are " + strings.Join(createParameters, ", "))}
		} else if len(given) > 1 {
			return nil, &query.ParameterError{Name: name, Err: errors.New("it is given more than once")}
		}
	}
	buildID := strings.ToLower(strings.TrimSpace(values.Get("build-id")))
	wanted := derive.Wanted{Name: cmp.Or(values.Get("binary"), buildID), BuildID: buildID}
	if wanted.Name == "" {
		return nil, &query.ParameterError{Name: "binary", Err: errors.New("give the program's name, its path on the hosts or its build ID")}
	}
	format, err := ondemand.ParseFormat(cmp.Or(values.Get("format"), string(afdo.Gcov3)))
	if err != nil {
		return nil, &query.ParameterError{Name: "format", Err: err}
	}
	previous := values.Get("previous")
	if previous != "" && previous != "none" {
		return nil, &query.ParameterError{Name: "previous", Err: errors.New("a server takes the profile that it has published, or none; to give a file, use --store")}
	}
	return &ondemand.Request{Wanted: wanted, Event: values.Get("event"), Format: format, NoPrevious: previous == "none"}, nil
}
