package procfs

import (
	"encoding/json"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

const (
	// labelsTTL is how long the labels of a cgroup are kept. Names can appear after its first sample.
	labelsTTL      = time.Minute
	shortIDDigits  = 12
	maxConfigBytes = 1 << 20
)

var (
	containerPattern = regexp.MustCompile(`^(?:[a-z-]+-)?([0-9a-f]{64})(?:\.scope)?$|:([0-9a-f]{64})$`)
	podPattern       = regexp.MustCompile(`(?:^|-)pod([0-9a-f_-]{32,36})(?:\.slice|$)`)
	escapePattern    = regexp.MustCompile(`\\x[0-9a-f]{2}`)
)

// Labeler tells the systemd unit, container and pod of a process from its cgroup.
// It asks no runtime and no API server: names come from the files that those keep.
type Labeler struct {
	// Roots are where to look for the host's /var.
	Roots []string

	known map[string]map[string]string
	since time.Time
}

// Labels returns the labels of a process, which must not be changed. An error that is not transient means that it is gone.
func (l *Labeler) Labels(pid uint32) (map[string]string, error) {
	text, err := os.ReadFile(Folder(pid) + "cgroup")
	if err != nil {
		return nil, err
	}
	if time.Since(l.since) > labelsTTL {
		l.known, l.since = map[string]map[string]string{}, time.Now()
	}
	cgroups := strings.TrimSuffix(string(text), "\n")
	labels := l.known[cgroups]
	if labels == nil {
		labels = l.parse(cgroups)
		l.known[cgroups] = labels
	}
	return labels, nil
}

func (l *Labeler) parse(cgroups string) map[string]string {
	labels := map[string]string{}
	for part := range strings.SplitSeq(cgroupPath(cgroups), "/") {
		pod := podPattern.FindStringSubmatch(part)
		if pod != nil {
			labels["pod_uid"] = strings.ReplaceAll(pod[1], "_", "-")
		}
		if container := containerPattern.FindStringSubmatch(part); container != nil && !strings.Contains(part, "conmon") {
			labels["container_id"] = container[1] + container[2]
		} else if name, ok := strings.CutPrefix(part, "lxc.payload."); ok {
			labels["container"] = name
		} else if strings.HasSuffix(part, ".service") || strings.HasSuffix(part, ".scope") {
			labels["systemd_unit"] = unescapeUnit(part)
		}
	}
	for _, root := range l.Roots {
		addNames(labels, root)
	}
	if id, ok := labels["container_id"]; ok {
		labels["container_id"] = id[:shortIDDigits]
	}
	for key, value := range labels {
		labels[key] = safetext.Text(value)
	}
	return labels
}

// cgroupPath takes the hierarchy that tells most. Version 1 has several.
func cgroupPath(cgroups string) string {
	for _, controller := range []string{"", "name=systemd", "pids", "perf_event"} {
		for line := range strings.SplitSeq(cgroups, "\n") {
			if fields := strings.SplitN(line, ":", 3); len(fields) == 3 && fields[1] == controller && fields[2] != "/" {
				return fields[2]
			}
		}
	}
	return ""
}

// unescapeUnit undoes systemd's \x2d and the like, since a backslash is a nuisance in a selector.
func unescapeUnit(name string) string {
	return escapePattern.ReplaceAllStringFunc(name, func(escape string) string {
		b, _ := strconv.ParseUint(escape[2:], 16, 8)
		return string([]byte{byte(b)})
	})
}

// addNames reads the names of the kubelet's log folders and links, and Docker's record of a container.
func addNames(labels map[string]string, root string) {
	id, uid := labels["container_id"], labels["pod_uid"]
	if uid != "" {
		if fields := findEntry(root+"/var/log/pods", "_"+uid); len(fields) == 2 { // NAMESPACE_POD_UID
			labels["namespace"], labels["pod"] = fields[0], fields[1]
		}
		if fields := findEntry(root+"/var/log/containers", "-"+id+".log"); len(fields) == 3 { // POD_NAMESPACE_CONTAINER-ID.log
			labels["pod"], labels["namespace"], labels["container"] = fields[0], fields[1], fields[2]
		}
		return
	}
	if id == "" {
		return
	}
	file, err := os.Open(root + "/var/lib/docker/containers/" + id + "/config.v2.json")
	if err != nil {
		return
	}
	defer file.Close()
	var config struct{ Name string }
	if json.NewDecoder(io.LimitReader(file, maxConfigBytes)).Decode(&config) == nil && config.Name != "" {
		labels["container"] = strings.TrimPrefix(config.Name, "/")
	}
}

// findEntry returns the name in a folder that has the suffix, without it and split at underscores.
func findEntry(folder, suffix string) []string {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), suffix); ok {
			return strings.Split(name, "_")
		}
	}
	return nil
}
