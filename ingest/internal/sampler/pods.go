package sampler

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/procfs"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

const (
	serviceAccountFolder = "/var/run/secrets/kubernetes.io/serviceaccount"
	// A pod is asked about again after podTTL, since its labels can be edited, or after podRetry if that failed.
	podTTL, podRetry = 10 * time.Minute, time.Minute
	podTimeout       = 10 * time.Second
	// podPatience is how long a batch waits for a pod's first answer.
	podPatience = 200 * time.Millisecond
	maxPodBytes = 4 << 20
)

// pods gets the chosen labels of pods from Kubernetes' API server, in the background. A nil one does nothing.
type pods struct {
	chosen            map[string]string
	server, tokenFile string
	client            *http.Client

	mutex   sync.Mutex
	byUID   map[string]*pod
	failure error
}

type pod struct {
	labels   map[string]string
	due      time.Time
	answered chan struct{}
}

// newPods uses the service account that the kubelet has put in a folder.
func newPods(chosen map[string]string, account string) (*pods, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	authority, err := os.ReadFile(account + "/ca.crt")
	roots := x509.NewCertPool()
	if host == "" || port == "" || err != nil || !roots.AppendCertsFromPEM(authority) {
		return nil, errors.New("--pod-label needs KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT and " + account + "/ca.crt; run in a pod whose service account may get pods")
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxConnsPerHost: 2, IdleConnTimeout: time.Minute}
	return &pods{
		chosen: chosen, server: "https://" + net.JoinHostPort(host, port), tokenFile: account + "/token",
		client: &http.Client{Transport: transport, Timeout: podTimeout}, byUID: map[string]*pod{},
	}, nil
}

// request asks about the pod that a cgroup's labels name, if that is due.
func (ps *pods) request(cgroup map[string]string) {
	uid, namespace, name := cgroup["pod_uid"], cgroup["namespace"], cgroup["pod"]
	if ps == nil || uid == "" || name == "" {
		return
	}
	ps.mutex.Lock()
	defer ps.mutex.Unlock()
	p := ps.byUID[uid]
	if p == nil {
		maps.DeleteFunc(ps.byUID, func(_ string, old *pod) bool { return time.Since(old.due) > podTTL })
		p = &pod{answered: make(chan struct{})}
		ps.byUID[uid] = p
	} else if time.Now().Before(p.due) {
		return
	}
	first := p.due.IsZero()
	p.due = time.Now().Add(podRetry)
	go func() {
		labels, err := ps.get(namespace, name)
		ps.mutex.Lock()
		defer ps.mutex.Unlock()
		if err != nil {
			ps.failure = err
		} else if labels != nil {
			p.labels, p.due = labels, time.Now().Add(podTTL)
		}
		if first {
			close(p.answered)
		}
	}()
}

// get returns nil for a pod that has been deleted.
func (ps *pods) get(namespace, name string) (map[string]string, error) {
	request, err := http.NewRequest(http.MethodGet, ps.server+"/api/v1/namespaces/"+url.PathEscape(namespace)+"/pods/"+url.PathEscape(name), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+procfs.Line(ps.tokenFile)) // The kubelet renews it.
	// The rest of a pod holds its environment.
	request.Header.Set("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
	response, err := ps.client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // Without the URL, all pods share one warning.
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, nil
	} else if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the API server answers %s", response.Status)
	}
	var answer struct {
		Metadata struct{ Labels map[string]string }
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxPodBytes)).Decode(&answer)
	labels := map[string]string{}
	for label, key := range ps.chosen {
		if value := answer.Metadata.Labels[key]; value != "" {
			labels[label] = safetext.Text(value)
		}
	}
	return labels, err
}

// label adds the pods' labels to a batch, apart from the fixed ones. It returns the latest failure to get some, once.
func (ps *pods) label(b *batch.Batch, fixed map[string]string) (failure error) {
	if ps == nil {
		return nil
	}
	deadline := time.Now().Add(podPatience)
	for _, series := range b.Series {
		for label, value := range ps.labelsOf(series.Labels["pod_uid"], deadline) {
			switch {
			case fixed[label] != "":
			case label == "service":
				series.Service = value
			case label == "host":
				series.Host = value
			default:
				series.Labels[label] = value
			}
		}
	}
	ps.mutex.Lock()
	defer ps.mutex.Unlock()
	failure, ps.failure = ps.failure, nil
	return failure
}

func (ps *pods) labelsOf(uid string, deadline time.Time) map[string]string {
	p := ps.byUID[uid] // Only this goroutine changes the map.
	if p == nil {
		return nil
	}
	select {
	case <-p.answered:
	case <-time.After(time.Until(deadline)):
	}
	ps.mutex.Lock()
	defer ps.mutex.Unlock()
	return p.labels
}
