package queryapi

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/klauspost/compress/gzhttp"

	"github.com/fleetprof/fleetprof/cmd/internal/annotate"
	"github.com/fleetprof/fleetprof/cmd/internal/annotate/source"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/symbolize"
)

// AnnotateRoute lists a function by line and by instruction.
const AnnotateRoute = "/api/v1/annotate"

// concurrentAnnotations have slots of their own, so that fetching a binary or a source file keeps no query waiting.
const concurrentAnnotations = 2

type annotationRoutes struct {
	routes
	annotator *annotate.Annotator
	sources   *source.Finder
}

// MountAnnotate adds the route of the annotate command, and its like for the page.
func (m Mounted) MountAnnotate(symbolizer *symbolize.Symbolizer, sources *source.Finder) {
	r := &annotationRoutes{*m.routes, &annotate.Annotator{Engine: m.routes.engine, Symbolizer: symbolizer}, sources}
	r.slots = make(chan struct{}, concurrentAnnotations)
	m.handle("GET "+AnnotateRoute, r.withSlot(gzhttp.GzipHandler(r.recovering(r.serve))))
	m.handle("GET /ui/api/annotate", r.withSlot(gzhttp.GzipHandler(r.recovering(pageRoute(r.forPage).serve))))
}

func (r *annotationRoutes) annotate(ctx context.Context, request *annotate.Request) (*annotate.Annotation, error) {
	annotation, err := r.annotator.Annotate(ctx, request)
	if err == nil {
		annotation.AddSource(ctx, r.sources, request.Context)
	}
	return annotation, err
}

func (r *annotationRoutes) serve(w http.ResponseWriter, request *http.Request) error {
	values, err := parameters(request)
	if err != nil {
		return err
	}
	asked, err := annotate.Parse(values, nowOf(request))
	if err != nil {
		return err
	}
	annotation, err := r.annotate(request.Context(), asked)
	if err != nil {
		return err
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if asked.JSON {
		writeJSON(w, http.StatusOK, annotation)
		return nil
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_ = annotation.WriteText(w) // The buffer reports its own failure.
	return nil
}

func (r *annotationRoutes) forPage(ctx context.Context, q *query.Query, values url.Values) (any, error) {
	request, err := annotate.ParseFor(q, values)
	if err != nil {
		return nil, err
	}
	annotation, err := r.annotate(ctx, request)
	if empty, ok := errors.AsType[*query.EmptyError](err); ok {
		return map[string]string{"empty": empty.Reason}, nil
	}
	return annotation, err
}
