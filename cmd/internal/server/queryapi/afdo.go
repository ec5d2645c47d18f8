package queryapi

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
)

// afdoRoute mirrors the store's folder afdo/.
const afdoRoute = "/api/v1/afdo"

type listedProfile struct {
	*nightly.Manifest
	// URL is that of the first file.
	URL   string       `json:"url,omitempty"`
	Files []listedFile `json:"files"`
}

type listedFile struct {
	nightly.File
	URL string `json:"url"`
}

func (r *routes) listAFDO(w http.ResponseWriter, request *http.Request) error {
	manifests, err := nightly.List(request.Context(), r.engine.Store)
	if err != nil {
		return err
	}
	profiles := []listedProfile{}
	for _, manifest := range manifests {
		profile := listedProfile{Manifest: manifest, Files: []listedFile{}}
		for _, file := range manifest.Files {
			address := url.URL{Path: path.Join(afdoRoute, strings.TrimPrefix(file.Key, nightly.Folder))}
			profile.Files = append(profile.Files, listedFile{file, address.EscapedPath()})
			profile.URL = profile.Files[0].URL
		}
		profiles = append(profiles, profile)
	}
	skipped, err := nightly.ListSkipped(request.Context(), r.engine.Store)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, struct {
		Profiles []listedProfile   `json:"profiles"`
		Skipped  []nightly.Skipped `json:"skipped,omitempty"`
	}{profiles, skipped})
	return nil
}

func (r *routes) downloadAFDO(w http.ResponseWriter, request *http.Request) error {
	name := request.PathValue("path")
	absent := fmt.Errorf("%.200q: %w; %s lists the profiles", name, errNotFound, afdoRoute)
	// Every file lies at NIGHT/ARCH/NAME.
	if !fs.ValidPath(name) || strings.Count(name, "/") != 2 || strings.ContainsRune(name, 0) {
		return absent
	}
	object, err := r.engine.Store.Open(request.Context(), nightly.Folder+name)
	if errors.Is(err, fs.ErrNotExist) {
		return absent
	} else if err != nil {
		return err
	}
	defer object.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	http.ServeContent(w, request, "", time.Time{}, io.NewSectionReader(object, 0, object.Size()))
	return nil
}
