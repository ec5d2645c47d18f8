package server

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/secret"
	"github.com/fleetprof/fleetprof/internal/limit/stall"
)

const (
	// DefaultMaxRequests keeps the memory of requests in hand to a few hundred megabytes.
	DefaultMaxRequests = 64
	// slotWait is how long a request queues before it is told to come back.
	slotWait = 10 * time.Second
)

// gate admits the requests of one kind, reading or writing.
type gate struct {
	kind string
	// digest is nil without a token. Comparing digests hides the token's length as well.
	digest             []byte
	loopback, insecure bool
	slots              *stall.Slots
}

func newGate(kind, token string, loopback bool, options Options) *gate {
	g := &gate{kind: kind, loopback: loopback, insecure: options.Insecure, slots: stall.NewSlots(cmp.Or(options.MaxRequests, DefaultMaxRequests))}
	if token != "" {
		g.digest = digestOf(token)
	}
	return g
}

// digestOf ignores the line end that a token brings from a file.
func digestOf(token string) []byte {
	digest := sha256.Sum256([]byte(secret.Trim(token)))
	return digest[:]
}

func (g *gate) guard(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w, r = watchClient(w, r)
		if !g.admits(w, r) {
			return
		}
		free := g.slots.Take(r.Context(), slotWait)
		if free == nil {
			w.Header().Set("Retry-After", "5")
			http.Error(w, "too many requests at once", http.StatusTooManyRequests)
			return
		}
		defer free()
		handler.ServeHTTP(w, r)
	})
}

// admits reports whether a request may go on. If not, it has written the refusal.
func (g *gate) admits(w http.ResponseWriter, r *http.Request) bool {
	switch {
	case g.digest != nil:
		if token := secret.Trim(tokenOf(r)); token != "" && subtle.ConstantTimeCompare(digestOf(token), g.digest) == 1 {
			return true
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="fleetprof", charset="UTF-8"`)
		http.Error(w, fmt.Sprintf("this needs the %s token: give it with --token, as a bearer token, or as the password", g.kind), http.StatusUnauthorized)
	case g.insecure, g.loopback && namesThisMachine(r.Host):
		return true
	case g.loopback: // A web page can point its own name at 127.0.0.1, but the browser then sends that name.
		http.Error(w, fmt.Sprintf("without --%s-token this server answers only to localhost", g.kind), http.StatusForbidden)
	default:
		http.Error(w, fmt.Sprintf("this server was started without --%s-token, so no one may %[1]s", g.kind), http.StatusForbidden)
	}
	return false
}

func tokenOf(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	return ""
}

func namesThisMachine(hostAndPort string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostAndPort}).Hostname()), ".")
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || net.ParseIP(host).IsLoopback()
}
