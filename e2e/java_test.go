package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// jdk is the one that FLEETPROF_TEST_JAVAC names, or else that on PATH.
type jdk struct{ home, classes string }

func compileJava(t *testing.T, source string) jdk {
	t.Helper()
	churner(t) // It skips where this user may not sample.
	javac, err := filepath.EvalSymlinks(testenv.Program(t, cmp.Or(os.Getenv("FLEETPROF_TEST_JAVAC"), "javac")))
	testfleet.Must(t, err)
	j := jdk{filepath.Dir(filepath.Dir(javac)), t.TempDir()}
	testenv.Run(t, "", javac, "-d", j.classes, source)
	return j
}

// record returns the store with a run's samples.
func (j jdk) record(t *testing.T, args ...string) string {
	t.Helper()
	store := t.TempDir()
	fleetprof(t, append([]string{"record", "--store", store, "-F", "499", "--", filepath.Join(j.home, "bin", "java"), "-cp", j.classes}, args...)...)
	return store
}

// javaStacks counts samples by their stacks, root first. Each frame is "function@file:line;".
func javaStacks(t *testing.T, store string) map[string]int64 {
	t.Helper()
	p, err := profile.ParseData([]byte(fleetprof(t, "query", "--store", store, "--format", "pprof").stdout))
	testfleet.Must(t, err)
	stacks := map[string]int64{}
	for _, sample := range p.Sample {
		stack := ""
		for _, location := range sample.Location {
			for _, line := range location.Line {
				stack = fmt.Sprintf("%s@%s:%d;%s", line.Function.Name, line.Function.Filename, line.Line, stack)
			}
		}
		stacks[stack] += sample.Value[0]
	}
	return stacks
}

func countMatches(stacks map[string]int64, pattern string) (count int64) {
	matches := regexp.MustCompile(pattern).MatchString
	for stack, samples := range stacks {
		if matches(stack) {
			count += samples
		}
	}
	return count
}

func TestJavaFramesStandAroundNativeOnes(t *testing.T) {
	testenv.Long(t)
	source := testenv.Root("e2e", "testdata", "java", "Mixed.java")
	j := compileJava(t, source)
	library, include := filepath.Join(j.classes, "libacross.so"), filepath.Join(j.home, "include")
	testenv.Run(t, "", testenv.Program(t, "gcc"), "-O2", "-shared", "-fPIC", "-I", include, "-I", filepath.Join(include, "linux"),
		"-o", library, testenv.Root("e2e", "testdata", "java", "across.c"))
	text, err := os.ReadFile(source)
	testfleet.Must(t, err)
	frame := func(method string) string {
		before, _, _ := strings.Cut(string(text), "// "+method+"\n")
		return regexp.QuoteMeta(fmt.Sprintf("com.acme.Mixed.%s@com/acme/Mixed.java:%d;", method, strings.Count(before, "\n")+1))
	}
	whole := "JavaMain@.*call_stub@:0;" + frame("main") + `com\.acme\.Mixed\$\$Lambda\.getAsLong@:0;` + frame("lambda$main$0") +
		`com\.acme\.Mixed\.across@com/acme/Mixed\.java:0;Java_com_acme_Mixed_across@.*call_stub@:0;` +
		frame("back") + frame("small") + frame("spin")

	// With low thresholds, the callers are compiled and inlined within the run.
	for _, mode := range []string{"-Xint", "-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation"} {
		t.Run(mode, func(t *testing.T) {
			stacks := javaStacks(t, j.record(t, mode, "-XX:CompileThresholdScaling=0.02", "com.acme.Mixed", library, "1500"))
			if all, right := countMatches(stacks, `Mixed\.spin@`), countMatches(stacks, whole); all < 20 || right*100 < all*95 {
				t.Errorf("%d of %d samples in spin match %s:\n%v", right, all, whole, stacks)
			}
		})
	}
}

func TestUnloadedJavaClassesLendNoNames(t *testing.T) {
	testenv.Long(t)
	j := compileJava(t, testenv.Root("e2e", "testdata", "java", "Reload.java"))
	stacks := javaStacks(t, j.record(t, "com.acme.Reload", "6"))
	right, wrong := countMatches(stacks, `\.tick@.*\$Tick\.|\.tock@.*\$Tock\.`), countMatches(stacks, `\.tick@.*\$Tock\.|\.tock@.*\$Tick\.`)
	// A class may be gone by the time that its last samples are read.
	if right < 50 || wrong*20 > right {
		t.Errorf("%d samples name the right class, and %d the other:\n%v", right, wrong, stacks)
	}
}

func TestJavaWorkloadPassesItsJudge(t *testing.T) {
	testenv.Long(t)
	text, err := os.ReadFile(testenv.Shared(t, "runtimes", "workloads", "Work.java"))
	testfleet.Must(t, err)
	// By the thread's CPU time, its shares hold on a busy host.
	onCPUTime := strings.NewReplacer("System.nanoTime()", "CLOCK.getCurrentThreadCpuTime()", "public class Work {",
		"public class Work { static final java.lang.management.ThreadMXBean CLOCK = java.lang.management.ManagementFactory.getThreadMXBean();")
	source := filepath.Join(t.TempDir(), "Work.java")
	testfleet.Must(t, os.WriteFile(source, []byte(onCPUTime.Replace(string(text))), 0o600))
	wantJudgedWell(t, compileJava(t, source).record(t, "Work", "4"), testenv.Shared(t, "runtimes", "check"), "java")
}
