package receive

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/format/convert"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/internal/limit/saturate"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxUploads bounds the files that are read at one time, and so the memory and temporary space that they take.
const maxUploads = 8

// maxWarnings bounds the answer to a form of very many files.
const maxWarnings = 1000

// receipt is the answer to an upload of files.
type receipt struct {
	// Format is that of the last file.
	Format   string   `json:"format"`
	Samples  int64    `json:"samples"`
	Lost     int64    `json:"lost"`
	Warnings []string `json:"warnings"`
}

// takeFiles takes one file as the body, or several as a form.
func (r *receiver) takeFiles(w http.ResponseWriter, request *http.Request) error {
	labels, err := queryLabels(request.URL.RawQuery)
	if err = cmp.Or(err, checkEncoding(request)); err != nil {
		return err
	}
	if request.ContentLength > maxCaptureBytes {
		return refuse(http.StatusRequestEntityTooLarge, "the body is over the limit of %d GiB; use fleetprof send", maxCaptureBytes>>30)
	}
	free := r.uploads.Take(request.Context(), slotWait)
	if free == nil {
		return errCrowded
	}
	defer free()

	options := ingest.Options{Labels: labels, Saved: isSaved(request), MaxCaptureBytes: maxCaptureBytes, MaxProfileBytes: maxProfileBytes}
	total := receipt{Warnings: []string{}}
	err = eachFile(request, func(name string, content io.Reader) error {
		report, err := r.takeFile(request.Context(), name, content, options, request.Header.Get(keyHeader))
		total.Format, total.Samples, total.Lost = report.Format, saturate.Add(total.Samples, report.Samples), saturate.Add(total.Lost, report.Lost)
		if len(total.Warnings) < maxWarnings {
			total.Warnings = append(total.Warnings, report.Warnings...)
		}
		return err
	})
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(total) // The client has gone.
	return nil
}

// isSaved tells a finished recording, which may be sent again, from the pipe of a running perf.
func isSaved(request *http.Request) bool {
	kind, _ := mediaType(request)
	return request.ContentLength >= 0 || kind == "multipart/form-data" || request.Header.Get(keyHeader) != ""
}

// eachFile goes on after a file that is at fault, so that it fails alone.
func eachFile(request *http.Request, take func(name string, content io.Reader) error) error {
	if kind, _ := mediaType(request); kind != "multipart/form-data" {
		return take("the body", request.Body)
	}
	form, err := request.MultipartReader()
	if err != nil {
		return refusal{http.StatusBadRequest, err}
	}
	const maxFaults = 100
	var faults []error
	for n := 0; len(faults) < maxFaults; n++ {
		part, err := form.NextPart()
		if errors.Is(err, io.EOF) && n > 0 {
			break
		} else if err != nil {
			return refuse(http.StatusBadRequest, "the form has no file, or is damaged: %w", err)
		}
		if err := take(cmp.Or(part.FileName(), part.FormName()), part); errors.As(err, new(refusal)) || errors.Is(err, budget.ErrBusy) {
			return err
		} else if err != nil {
			faults = append(faults, err)
		}
	}
	return errors.Join(faults...)
}

func (r *receiver) takeFile(ctx context.Context, name string, content io.Reader, options ingest.Options, key string) (ingest.Report, error) {
	defer budget.Scope(ctx)()
	var id *identity
	report, err := ingest.Read(ctx, name, sent{content}, options, func(b *batch.Batch) error {
		if key != "" {
			if id == nil {
				id = keyed(key, b.Producer)
			}
			id.stamp(b)
		}
		return r.publish(ctx, b)
	})
	if errors.As(err, new(*fs.PathError)) { // No room for the temporary copy.
		err = refusal{http.StatusServiceUnavailable, err}
	}
	return report, err
}

// queryLabels reads label=K=V, and its short forms service=V and host=V.
func queryLabels(rawQuery string) (map[string]string, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "the query is not well formed: %w", err)
	}
	labels := map[string]string{}
	for name, values := range query {
		for _, value := range values {
			key, ok := name, name == "service" || name == "host"
			if name == "label" {
				key, value, ok = strings.Cut(value, "=")
			}
			if known, twice := labels[key]; twice && known != value {
				return nil, refuse(http.StatusBadRequest, "the label %.64q is given twice", key)
			}
			if !ok {
				return nil, refuse(http.StatusBadRequest, "the parameter %.64q is not understood; write label=KEY=VALUE, service=NAME or host=NAME", name)
			}
			labels[key] = value
		}
	}
	return labels, checkLabels(labels)
}

func checkLabels(labels map[string]string) error {
	if err := convert.CheckLabels(labels); err != nil {
		return refusal{http.StatusBadRequest, err}
	}
	return nil
}
