package sampler

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// The variables of OpenTelemetry's SDKs.
const (
	serviceVariable    = "OTEL_SERVICE_NAME"
	attributesVariable = "OTEL_RESOURCE_ATTRIBUTES"
)

// maxChosenLabels bounds the variables that become labels, and likewise the pod's labels.
const maxChosenLabels = 16

var (
	serviceSources = []string{"env", "container", "unit", "process"}
	notInLabelName = regexp.MustCompile(`[^A-Za-z0-9_]`)
)

// Naming says which service a process belongs to, and what else labels its samples.
type Naming struct {
	serviceFrom []string
	// envLabels and podLabels give, for each label, the variable or the pod's label that fills it.
	envLabels, podLabels map[string]string
}

// ParseNaming reads the values of --service-from, --env-label and --pod-label, each of which may be a list with commas.
func ParseNaming(serviceFrom, envLabels, podLabels []string) (n Naming, err error) {
	for _, source := range splitLists(serviceFrom) {
		if !slices.Contains(serviceSources, strings.ToLower(source)) {
			return n, fmt.Errorf("--service-from %.64q: the sources are env, container, unit and process", source)
		}
		n.serviceFrom = append(n.serviceFrom, strings.ToLower(source))
	}
	if n.envLabels, err = parseChosen(envLabels); err != nil {
		return n, fmt.Errorf("--env-label: %w", err)
	}
	if n.podLabels, err = parseChosen(podLabels); err != nil {
		return n, fmt.Errorf("--pod-label: %w", err)
	}
	return n, nil
}

func splitLists(lists []string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(lists, " "), ",", " "))
}

// parseChosen reads entries of the form NAME or LABEL=NAME.
func parseChosen(lists []string) (map[string]string, error) {
	chosen := map[string]string{}
	for _, entry := range splitLists(lists) {
		label, name, renamed := strings.Cut(entry, "=")
		if !renamed {
			name = label
		}
		label = notInLabelName.ReplaceAllString(label, "_")
		switch {
		case label == "" || name == "" || strings.ContainsAny(name, "=*") || len(entry) > batch.MaxLabelBytes:
			return nil, fmt.Errorf("%.64q is neither NAME nor LABEL=NAME; give each name in full", entry)
		case chosen[label] != "" && chosen[label] != name:
			return nil, fmt.Errorf("%.64q and %.64q would both be the label %.64s; write one as LABEL=NAME", chosen[label], name, label)
		}
		if chosen[label] = name; len(chosen) > maxChosenLabels {
			return nil, errors.New("up to 16 are taken")
		}
	}
	return chosen, nil
}

// variables lists all that is read of an environment.
func (n *Naming) variables() []string {
	names := slices.Collect(maps.Values(n.envLabels))
	if slices.Contains(n.serviceFrom, "env") {
		names = append(names, serviceVariable, attributesVariable)
	}
	return names
}

// labels adds to the labels of a process's cgroup. Without "service" among them, the process's name serves.
func (n *Naming) labels(cgroup, environment map[string]string) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, cgroup)
	set := func(label, value string) {
		if value != "" {
			labels[label] = safetext.Text(value)
		}
	}
	set("service", n.service(cgroup, environment))
	if slices.Contains(n.serviceFrom, "env") {
		set("release", resourceAttribute(environment, "service.version"))
	}
	for label, variable := range n.envLabels {
		set(label, environment[variable])
	}
	return labels
}

func (n *Naming) service(cgroup, environment map[string]string) (name string) {
	for _, source := range n.serviceFrom {
		switch source {
		case "env":
			name = cmp.Or(strings.TrimSpace(environment[serviceVariable]), resourceAttribute(environment, "service.name"))
		case "container":
			name = cgroup["container"]
		case "unit": // A scope is named for one session or container, and so may a template's instance be.
			if unit, ok := strings.CutSuffix(cgroup["systemd_unit"], ".service"); ok {
				name, _, _ = strings.Cut(unit, "@")
			}
		}
		if name != "" || source == "process" {
			break
		}
	}
	return name
}

// resourceAttribute reads a list of KEY=VALUE with percent-encoded values. The last of a key counts.
func resourceAttribute(environment map[string]string, key string) (value string) {
	for pair := range strings.SplitSeq(environment[attributesVariable], ",") {
		if name, text, _ := strings.Cut(pair, "="); strings.TrimSpace(name) == key {
			value = strings.TrimSpace(text)
		}
	}
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}
