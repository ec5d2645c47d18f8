package sampler

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

func TestTheFirstSourceWithANameGivesTheService(t *testing.T) {
	type text = map[string]string
	both := text{"container": "web", "systemd_unit": "getty@tty1.service"}
	otel := text{attributesVariable: "a=b, service.name = my%20shop ,service.version=1+2"}
	for _, c := range []struct {
		from                string
		cgroup, environment text
		want                string
	}{
		{"env,container", both, otel, "my shop/1+2"},
		{"ENV", nil, text{serviceVariable: "cart", attributesVariable: "service.name=pay"}, "cart/"},
		{"env, container", both, nil, "web/"},
		{"container,env", both, otel, "web/1+2"},
		{"unit,container", both, otel, "getty/"},
		{"unit", text{"systemd_unit": "session-4.scope"}, nil, "/"},
		{"process,container", both, nil, "/"},
	} {
		naming, err := ParseNaming([]string{c.from}, nil, nil)
		labels := naming.labels(c.cgroup, c.environment)
		if got := labels["service"] + "/" + labels["release"]; got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c.from, got, err, c.want)
		}
	}
	for _, bad := range [][3][]string{{{"pod"}}, {1: {"=A"}}, {1: {"AWS_*"}}, {2: {"a.b,a/b"}}} {
		if _, err := ParseNaming(bad[0], bad[1], bad[2]); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
}

func TestPodLabelsComeFromTheAPIServer(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/v1/namespaces/shop/pods/cart-1" || r.Header.Get("Authorization") != "Bearer dummy" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fmt.Fprint(w, `{"metadata":{"labels":{"app":"cart","example.com/team":"red","zone":"a","other":"x"}}}`)
	}))
	defer server.Close()
	address, _ := url.Parse(server.URL)
	t.Setenv("KUBERNETES_SERVICE_HOST", address.Hostname())
	t.Setenv("KUBERNETES_SERVICE_PORT", address.Port())
	account := t.TempDir()
	for name, content := range map[string][]byte{"token": []byte("dummy"), "ca.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})} {
		if err := os.WriteFile(account+"/"+name, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	naming, _ := ParseNaming(nil, nil, []string{"service=app", "example.com/team,zone"})
	ps, err := newPods(naming.podLabels, account)
	if err != nil {
		t.Fatal(err)
	}
	b := new(batch.Batch)
	for _, name := range []string{"cart-1", "refused"} {
		ps.request(map[string]string{"pod_uid": name, "pod": name, "namespace": "shop"})
		<-ps.byUID[name].answered
		b.Series = append(b.Series, &batch.Series{Service: "java", Labels: map[string]string{"pod_uid": name}})
	}
	if err := ps.label(b, map[string]string{"zone": "fixed"}); err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("the refusal is reported as %v", err)
	}
	if diff := cmp.Diff(map[string]string{"pod_uid": "cart-1", "example_com_team": "red"}, b.Series[0].Labels); diff != "" {
		t.Error(diff)
	}
	if got := b.Series[0].Service + " " + b.Series[1].Service; got != "cart java" {
		t.Errorf("the services are %s", got)
	}
}
