package queryapi

import (
	"crypto/sha256"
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
	listing, err := nightly.List(request.Context(), r.engine.Store)
	if err != nil {
		return err
	}
	profiles := []listedProfile{}
	for _, manifest := range listing.Profiles {
		profile := listedProfile{Manifest: manifest, Files: []listedFile{}}
		for _, file := range manifest.Files {
			address := url.URL{Path: path.Join(afdoRoute, strings.TrimPrefix(file.Key, nightly.Folder))}
			profile.Files = append(profile.Files, listedFile{file, address.EscapedPath()})
			profile.URL = profile.Files[0].URL
		}
		profiles = append(profiles, profile)
	}
	writeJSON(w, http.StatusOK, struct {
		*nightly.Listing
		Profiles []listedProfile `json:"profiles"`
	}{listing, profiles})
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
	return serveProfile(w, request, path.Base(name), io.NewSectionReader(object, 0, object.Size()))
}

// serveProfile answers conditional requests too.
func serveProfile(w http.ResponseWriter, request *http.Request, name string, content *io.SectionReader) error {
	tag, err := ProfileTag(io.NewSectionReader(content, 0, content.Size()))
	if err != nil {
		return err
	}
	w.Header().Set("ETag", tag)
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	http.ServeContent(w, request, "", time.Time{}, content)
	return nil
}

// ProfileTag returns a profile's ETag: the SHA-256 of its content. So it outlasts a night
// that publishes the same bytes, and a client needs nothing but its file to know it.
func ProfileTag(content io.Reader) (string, error) {
	const readBytes = 1 << 20 // On S3, each read is a request.
	hash, buffer := sha256.New(), make([]byte, readBytes)
	if _, err := io.CopyBuffer(hash, content, buffer); err != nil {
		return "", err
	}
	return fmt.Sprintf(`"%x"`, hash.Sum(nil)), nil
}
