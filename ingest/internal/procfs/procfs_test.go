package procfs

import (
	"maps"
	"os"
	"strings"
	"testing"
)

func TestLabels(t *testing.T) {
	id, uid, root := strings.Repeat("ab", 32), "0f1e2d3c-0000-1111-2222-333344445555", t.TempDir()
	if err := os.MkdirAll(root+"/var/log/containers/web-1_shop_app-"+id+".log", 0o700); err != nil {
		t.Fatal(err)
	}
	for cgroups, want := range map[string]map[string]string{
		`0::/system.slice/a\x2db.service`: {"systemd_unit": "a-b.service"},
		"3:pids:/docker/" + id + "\n0::/": {"container_id": id[:12]},
		"0::/kubepods.slice/kubepods-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice/cri-containerd-" + id + ".scope": {
			"container_id": id[:12], "pod_uid": uid, "pod": "web-1", "namespace": "shop", "container": "app",
		},
	} {
		if got := (&Labeler{Roots: []string{root}}).parse(cgroups); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", cgroups, got, want)
		}
	}
}

func FuzzParseMaps(f *testing.F) {
	f.Add("400000-401000 r-xp 00001000 fd:01 42     /opt/a b (deleted)\n7f00-8000 rwxp 0 00:00 0\n")
	f.Fuzz(func(t *testing.T, text string) {
		code, _ := parseMaps(strings.NewReader(text), 1)
		for _, m := range code {
			if m.Start+m.Length <= m.Start {
				t.Errorf("empty mapping %+v", m)
			}
		}
	})
}
