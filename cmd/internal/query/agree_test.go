package query

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/format/folded"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// question is one selection, spelled for us and for DuckDB.
type question struct {
	values url.Values
	where  string
	// byHour is set if no bound lies inside an hour.
	byHour bool
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func sqlText(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func randomQuestion(random *rand.Rand) question {
	event := pick(random, "cpu", "cpu", "alloc_space")
	q := question{url.Values{"event": {event}}, "event = " + sqlText(event), true}
	var matchers []string
	for range random.IntN(3) {
		label := pick(random,
			[]string{"service", "api", "db", "'; DROP", "none"}, []string{"host", "h1", "h2"}, []string{"arch", "armv7", "arm64"},
			[]string{"unwind", "complete", "no rule"}, []string{"release", "1.0", "<script>", ""}, []string{"zone", "eu", ""})
		column, value, operator := label[0], pick(random, label[1:]...), pick(random, "=", "!=", "=~", "!~")
		if !archive.IsSampleColumn(column) {
			column = "coalesce(labels[" + sqlText(column) + "], '')"
		}
		if strings.HasSuffix(operator, "~") {
			value = regexp.QuoteMeta(value) + "|" + regexp.QuoteMeta(label[1][:1]) + ".+1"
		}
		matchers = append(matchers, label[0]+operator+strconv.Quote(value))
		q.where += " AND " + column + " " + strings.Replace(operator, "=~", "~", 1) + " " + sqlText(value)
	}
	q.values.Set("select", "{"+strings.Join(matchers, ", ")+"}")
	at := rows.Start
	for _, bound := range [][2]string{{"from", ">="}, {"to", "<"}} {
		at = at.Add(time.Duration(1+random.IntN(40)) * time.Hour)
		if moment := at.Add(pick(random, 0, 0, 20*time.Minute, 20*time.Minute+time.Second)); random.IntN(4) > 0 {
			q.values.Set(bound[0], moment.Format(time.RFC3339))
			q.where += " AND time " + bound[1] + " " + sqlText(moment.Format(time.RFC3339))
			q.byHour = q.byHour && moment.Equal(at)
		}
	}
	if random.IntN(4) == 0 {
		name := pick(random, "f2_0", "f3_0", "[libz.so.1]", pick(random, rows.Hostile...))
		q.values.Set("focus", name)
		q.where += " AND list_contains(stack, " + sqlText(name) + ")"
	}
	return q
}

// sums holds values by folded stack.
type sums map[string]int64

// askDuckDB answers all questions in one run, from the minute files.
func askDuckDB(t *testing.T, folder string, questions []question) []sums {
	var selects []string
	answers := make([]sums, len(questions))
	for i, q := range questions {
		answers[i] = sums{}
		selects = append(selects, fmt.Sprintf("SELECT %d AS question, folded, sum(value)::BIGINT AS value FROM s WHERE %s GROUP BY ALL", i, q.where))
	}
	script := "CREATE TABLE s AS FROM 'samples/**/*.parquet'; " + strings.Join(selects, " UNION ALL ")
	var found []struct {
		Question int
		Folded   string
		Value    int64
	}
	must(t, json.Unmarshal([]byte(testenv.Run(t, folder, testenv.Program(t, "duckdb"), "-json", "-c", script)), &found))
	for _, row := range found {
		answers[row.Question][row.Folded] = row.Value
	}
	return answers
}

func foldedSums(t *testing.T, text string) sums {
	got := sums{}
	for line := range strings.Lines(text) {
		cut := strings.LastIndexByte(line, ' ')
		value, err := strconv.ParseInt(strings.TrimSpace(line[cut:]), 10, 64)
		must(t, err)
		got[line[:cut]] += value
	}
	return got
}

func pprofSums(t *testing.T, encoded string) sums {
	p, err := profile.ParseData([]byte(encoded))
	must(t, err)
	got := sums{}
	for _, sample := range p.Sample {
		var names []string
		for _, location := range sample.Location {
			for _, line := range location.Line {
				names = append(names, folded.Escape(line.Function.Name))
			}
		}
		slices.Reverse(names)
		got[strings.Join(names, ";")] += sample.Value[len(sample.Value)-1]
	}
	return got
}

func arrowSums(t *testing.T, encoded string) sums {
	stream, err := ipc.NewReader(strings.NewReader(encoded))
	must(t, err)
	got := sums{}
	for stream.Next() {
		record := stream.Record()
		stacks, values := record.Column(stream.Schema().FieldIndices("folded")[0]), record.Column(stream.Schema().FieldIndices("value")[0])
		for row := range int(record.NumRows()) {
			got[strings.Clone(stacks.ValueStr(row))] += values.(*array.Int64).Value(row)
		}
	}
	must(t, stream.Err())
	return got
}

func flameSums(flame *Flame) sums {
	got, path := sums{}, []string(nil)
	for i, name := range flame.Nodes.Name {
		if path = append(path[:flame.Nodes.Depth[i]], folded.Escape(flame.Names[name])); flame.Nodes.Self[i] != 0 {
			got[strings.Join(path, ";")] += flame.Nodes.Self[i]
		}
	}
	return got
}

// byFunction returns self and total by name, counted the slow way.
func (s sums) byFunction() map[string][2]int64 {
	functions := map[string][2]int64{}
	for stack, value := range s {
		frames := strings.Split(stack, ";")
		for _, frame := range slices.Compact(slices.Sorted(slices.Values(frames))) {
			sum := functions[folded.Unescape(frame)]
			if sum[1] += value; frame == frames[len(frames)-1] {
				sum[0] += value
			}
			functions[folded.Unescape(frame)] = sum
		}
	}
	return functions
}

func checkAnswer(t *testing.T, e *Engine, q question, want sums) {
	parameters := q.values.Encode()
	answer, err := e.FlameJSON(t.Context(), parse(t, parameters), 1<<30)
	must(t, err)
	flame := new(Flame)
	must(t, json.Unmarshal([]byte(served(t, e, answer)), flame))
	if (flame.Empty != "") != (len(want) == 0) {
		t.Fatalf("%v: DuckDB has %d stacks, and we say %q", q.values, len(want), flame.Empty)
	}
	if len(want) == 0 {
		return
	}
	for name, got := range map[string]sums{
		"flame":  flameSums(flame),
		"folded": foldedSums(t, ask(t, e, parameters+"&format=folded&count=value")),
		"pprof":  pprofSums(t, ask(t, e, parameters+"&format=pprof")),
		"arrow":  arrowSums(t, ask(t, e, parameters+"&format=arrow&group-by=zone,host")),
	} {
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("%v: %s differs from DuckDB:\n%s", q.values, name, diff)
		}
	}
	functions := map[string][2]int64{}
	for i, name := range flame.Names {
		functions[name] = [2]int64{flame.Functions.Self[i], flame.Functions.Total[i]}
	}
	if diff := cmp.Diff(want.byFunction(), functions); diff != "" {
		t.Fatalf("%v: functions differ:\n%s", q.values, diff)
	}
	timeline, err := e.Timeline(t.Context(), *parse(t, parameters))
	must(t, err)
	var total int64
	for _, value := range timeline.Values {
		total += value
	}
	if total != flame.Total || len(timeline.Values) > maxSteps+1 {
		t.Fatalf("%v: a timeline of %d steps adds up to %d, want %d", q.values, len(timeline.Values), total, flame.Total)
	}
}

func TestEveryFormatAgreesWithDuckDBThroughRollUps(t *testing.T) {
	folder, random := t.TempDir(), rand.New(rand.NewPCG(8, 1))
	e := &Engine{Store: store.Folder(folder), Cache: NewCache(0)}
	var questions []question
	rollUp := func() {
		for days := range 3 {
			rows.RollUp(t, e.Store, rows.Start.AddDate(0, 0, days))
		}
	}
	for _, stage := range []struct {
		name   string
		change func()
	}{
		{"minute files", func() {
			rows.Commit(t, e.Store, "a", rows.Random(1, 400))
			rows.Commit(t, e.Store, "b", slices.Concat(rows.Random(1, 400)[:150], rows.Random(2, 200)))
		}},
		{"rolled up", rollUp},
		{"late rows", func() { rows.Commit(t, e.Store, "c", rows.Random(3, 200)) }},
		{"rolled up again", rollUp},
		{"roll-ups alone", nil},
	} {
		// Half of the questions are asked again after the change, with their old results in the cache.
		questions = slices.DeleteFunc(questions[len(questions)/2:], func(q question) bool { return !q.byHour && stage.change == nil })
		for len(questions) < 20 {
			if q := randomQuestion(random); q.byHour || stage.change != nil {
				questions = append(questions, q)
			}
		}
		if stage.change != nil {
			stage.change()
		}
		answers := askDuckDB(t, folder, questions)
		if stage.change == nil {
			must(t, os.RemoveAll(filepath.Join(folder, "samples")))
		}
		t.Run(stage.name, func(t *testing.T) {
			for i, q := range questions {
				checkAnswer(t, e, q, answers[i])
			}
			if answered := slices.DeleteFunc(answers, func(s sums) bool { return len(s) == 0 }); len(answered) < len(questions)/2 {
				t.Errorf("only %d questions match any row", len(answered))
			}
		})
	}
}
