package queryapi

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/fleetprof/fleetprof/cmd/internal/query"
)

// send writes an answer with its headers. One from the cache is compressed already.
func (r *routes) send(w http.ResponseWriter, request *http.Request, answer *query.Answer, header http.Header) error {
	gzipped, err := r.engine.Gzipped(request.Context(), answer)
	if err == nil && gzipped == nil {
		err = answer.LayOut()
	}
	if err != nil {
		return err
	}
	maps.Copy(w.Header(), header)
	switch {
	case gzipped == nil:
		err = answer.Write(w)
	case acceptsGzip(request):
		w.Header().Set("Content-Encoding", "gzip")
		_, err = w.Write(gzipped)
	default:
		var plain *gzip.Reader
		if plain, err = gzip.NewReader(bytes.NewReader(gzipped)); err == nil {
			_, err = io.Copy(w, plain)
		}
	}
	if err != nil {
		failAnswer(request.Context(), err)
	}
	return nil
}

func acceptsGzip(request *http.Request) bool {
	for offer := range strings.SplitSeq(strings.ToLower(request.Header.Get("Accept-Encoding")), ",") {
		if coding, weight, weighted := strings.Cut(strings.ReplaceAll(offer, " ", ""), ";q="); coding == "gzip" {
			quality, _ := strconv.ParseFloat(weight, 64)
			return !weighted || quality > 0
		}
	}
	return false
}
