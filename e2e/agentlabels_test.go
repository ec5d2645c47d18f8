package e2e

import (
	"strings"
	"testing"
)

func TestRecordTellsServicesAndReleasesApart(t *testing.T) {
	path, store := churner(t), t.TempDir()
	fleetprof(t, "record", "--store", store, "--service-from", "env,process", "--threads", "--env-label", "zone=ZONE", "--", "sh", "-c",
		`OTEL_SERVICE_NAME=cart OTEL_RESOURCE_ATTRIBUTES=service.version=1.4 SECRET=hunter2 "$0" 300; ZONE=b exec "$0" 300`, path)
	samples := " FROM '" + store + "/samples/**/*.parquet' "
	id := duckdb(t, "SELECT DISTINCT build_ids[1]"+samples+"WHERE leaf = 'churn'")
	got := duckdb(t, "SELECT DISTINCT concat_ws('/', service, labels['release'], labels['thread'], labels['zone'], labels['build_id'])"+samples+"WHERE leaf = 'churn' ORDER BY 1")
	if want := "cart/1.4/churner/" + id + "\nchurner/" + id[:min(len(id), 12)] + "/churner/b/" + id; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if all := duckdb(t, "SELECT DISTINCT labels"+samples); strings.Contains(all, "hunter2") {
		t.Errorf("a variable that was not asked for is in %s", all)
	}
	grouped := fleetprof(t, "query", "--store", store, "--select", `{build_id="`+id+`"}`, "--group-by", "build_id", "--format", "folded")
	wantText(t, grouped.stdout, "build_id="+id+";", "main;churn")
}
