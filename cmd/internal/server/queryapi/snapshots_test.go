package queryapi

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
)

// page asks as the web page does.
type page struct {
	t        *testing.T
	bucket   store.Bucket
	mux      *http.ServeMux
	snapshot string
}

func newPage(t *testing.T) *page {
	p := &page{t: t, bucket: store.Folder(t.TempDir()), mux: http.NewServeMux()}
	Mount(p.mux.Handle, &query.Engine{Store: p.bucket})
	return p
}

func (p *page) commit(name, service string, at time.Time, samples int64) {
	rows.Commit(p.t, p.bucket, name, []aggregate.Row{{
		Time: at.UnixMicro(), Series: rows.CPU(service, "h1"), Stack: rows.Stack("main work"), Unwind: aggregate.Complete, Counts: aggregate.Counts{Samples: samples, Value: samples},
	}})
}

func (p *page) want(path string, status int, holds string) []byte {
	p.t.Helper()
	request, answer := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	request.Header.Set(snapshotHeader, p.snapshot)
	if p.mux.ServeHTTP(answer, request); answer.Code != status || !strings.Contains(answer.Body.String(), holds) {
		p.t.Errorf("%s: got %d %s, want %d with %q", path, answer.Code, answer.Body, status, holds)
	}
	return answer.Body.Bytes()
}

func (p *page) refresh() {
	var opened struct{ ID string }
	if err := json.Unmarshal(p.want("/ui/api/snapshot", http.StatusOK, "id"), &opened); err != nil {
		p.t.Fatal(err)
	}
	p.snapshot = opened.ID
}

const folded = QueryRoute + "?format=folded"

func TestASnapshotLeavesOutLaterCommits(t *testing.T) {
	p := newPage(t)
	p.commit("a", "shop", rows.Start, 7)
	p.refresh()
	p.want("/ui/api/catalog?select=service%3Dshop", http.StatusOK, `"samples":7}`)
	p.commit("b", "shop", rows.Start, 20)
	p.commit("c", "shop", rows.Start.AddDate(0, 0, 1), 100)
	p.commit("d", "mail", rows.Start, 3)
	for path, holds := range map[string]string{
		folded + "&": "main;work 7\n", "/ui/api/flame?": `"total":7,`, "/ui/api/function?name=work&": `"total":7,`,
		"/ui/api/breakdown?by=host&focus=work&": `"total":7}`, "/ui/api/timeline?": "[7]", "/ui/api/health?": `"samples":7,`,
	} {
		p.want(path+"select=service%3Dshop,host%3Dh1", http.StatusOK, holds)
	}
	p.want(folded+"&select=service%3Dmail", http.StatusOK, "main;work 3\n")
	p.refresh()
	p.want(folded, http.StatusOK, "main;work 130\n")
}

func TestASnapshotWhoseFilesAreReplacedIsGone(t *testing.T) {
	p := newPage(t)
	p.commit("a", "shop", rows.Start, 7)
	p.refresh()
	p.want(folded, http.StatusOK, "main;work 7\n")
	p.commit("a", "shop", rows.Start, 8)
	p.want(folded, http.StatusGone, "refresh")

	rows.RollUp(t, p.bucket, rows.Start)
	p.refresh()
	p.want(folded, http.StatusOK, "main;work 8\n")
	p.commit("late", "shop", rows.Start, 20)
	rows.RollUp(t, p.bucket, rows.Start)
	p.want(folded, http.StatusGone, "refresh")
}

func TestASnapshotStopsTheClockUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPage(t)
		p.commit("a", "shop", time.Now().Add(-time.Minute), 7)
		p.refresh()
		for range 3 {
			p.want(folded+"&from=now-5m", http.StatusOK, "main;work 7\n")
			time.Sleep(snapshotIdle - time.Second)
		}
		time.Sleep(time.Second)
		p.want(folded, http.StatusGone, "refresh")
	})
}

func TestTheSnapshotUsedLongestAgoGoesFirst(t *testing.T) {
	s, now := newSnapshots(&query.Engine{}), time.Now()
	used, idle := s.open(now), s.open(now)
	for range maxSnapshots - 1 {
		s.use(used.id, now)
		s.open(now)
	}
	if s.use(used.id, now) == nil || s.use(idle.id, now) != nil {
		t.Error("the wrong snapshot was dropped")
	}
}
