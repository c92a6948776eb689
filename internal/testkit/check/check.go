// Package check holds the assertions and the set-up that all tests share.
package check

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// Main is Run for TestMain.
func Main(m *testing.M) { os.Exit(Run(m)) }

// Run runs a package's tests, seeded and cut off from the user's settings, cache and cloud.
func Run(m *testing.M) int {
	scratch, err := os.MkdirTemp("", "shardctl-test")
	if err != nil {
		panic(err)
	}
	isolate(scratch)
	// The seed is fixed, so that a failure in CI can be repeated. scripts/fuzz varies it.
	for name, value := range map[string]string{"rapid.seed": cmp.Or(os.Getenv("RAPID_SEED"), "1"), "rapid.nofailfile": "true"} {
		_ = flag.Set(name, value) // absent where a package has no property tests
	}
	defer os.RemoveAll(scratch)
	return m.Run()
}

// isolate points this process, and those that it starts, at scratch instead of the user's settings.
func isolate(scratch string) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if slices.ContainsFunc(settingPrefixes, hasPrefix) || name == "RANK" || name == "LOCAL_RANK" || name == "WORLD_SIZE" {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range Offline(scratch) {
		_ = os.Setenv(name, value)
	}
	_ = os.Setenv("SHARDCTL_CACHE", filepath.Join(scratch, "cache"))
}

var settingPrefixes = []string{"AWS_", "AZURE_", "GOOGLE_", "HF_", "HUGGING_FACE_", "SHARDCTL_HTTP_", "SLURM_"}

// Offline is the environment in which a test that forgets its server reaches no cloud, and finds no credentials.
func Offline(scratch string) map[string]string {
	const nowhere = "127.0.0.1:1"
	return map[string]string{
		"AWS_EC2_METADATA_DISABLED":      "true",
		"AWS_CONFIG_FILE":                filepath.Join(scratch, "no-config"),
		"AWS_SHARED_CREDENTIALS_FILE":    filepath.Join(scratch, "no-credentials"),
		"AWS_ENDPOINT_URL":               "http://" + nowhere,
		"AZURE_TOKEN_CREDENTIALS":        "EnvironmentCredential",
		"GCE_METADATA_HOST":              nowhere,
		"GOOGLE_APPLICATION_CREDENTIALS": filepath.Join(scratch, "no-credentials"),
		"STORAGE_EMULATOR_HOST":          nowhere,
		"HF_ENDPOINT":                    "http://" + nowhere,
		"HF_HOME":                        filepath.Join(scratch, "huggingface"),
		"HF_HUB_DISABLE_TELEMETRY":       "1",
		"HF_HUB_DISABLE_UPDATE_CHECK":    "1",
		"HTTP_PROXY":                     "http://" + nowhere, // nothing else may leave loopback, which proxies are not asked for
		"HTTPS_PROXY":                    "http://" + nowhere,
		"NO_PROXY":                       "127.0.0.1,localhost",
	}
}

// T is the part of testing.TB that rapid.T has too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// True fails the test with the message unless ok.
func True(t T, ok bool, format string, args ...any) {
	t.Helper()
	if !ok {
		t.Fatalf(format, args...)
	}
}

// NoError fails the test on an error.
func NoError(t T, err error) {
	t.Helper()
	True(t, err == nil, "unexpected error: %v", err)
}

// ErrorContains fails the test unless err mentions each of the parts.
func ErrorContains(t T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		True(t, err != nil && strings.Contains(err.Error(), part), "got error %v, want one that says %q", err, part)
	}
}

// Equal fails the test unless got and want are deeply equal.
func Equal[V any](t T, got, want V) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %.1000s\nwant %.1000s", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))
	}
}

// Root is the path of a file in the repository.
func Root(name string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", name)
}

// Missing skips a test that lacks something from outside. In CI, which has everything, it fails the test.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("SHARDCTL_TEST_STRICT") != "" {
		t.Fatalf("%s is missing", what)
	}
	t.Skipf("%s is missing", what)
}

// SharedData is the path of real data that lies beside the repository.
func SharedData(t testing.TB, name string) string {
	t.Helper()
	path := Root(filepath.Join("..", "shared", "data", name))
	if _, err := os.Stat(path); err != nil {
		Missing(t, "../shared/data/"+name)
	}
	return path
}

// Golden holds got against a file under testdata. With SHARDCTL_NEW_GOLDEN set it creates a missing one, but never
// changes one: what a release has written must stay readable.
func Golden(t testing.TB, name string, got []byte) {
	t.Helper()
	path := Root(filepath.Join("testdata", name))
	if _, err := os.Stat(path); err != nil && os.Getenv("SHARDCTL_NEW_GOLDEN") != "" {
		NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
		NoError(t, os.WriteFile(path, got, 0o666))
	}
	want, err := os.ReadFile(path)
	NoError(t, err)
	True(t, string(got) == string(want), "differs from testdata/%s:\n%.600q\nwant\n%.600q", name, got, want)
}

// Python runs a script with the interpreter that has the modules in .ci/requirements.txt, and returns its output.
func Python(t testing.TB, script string, args ...string) []byte {
	t.Helper()
	if exec.Command("python3", "-c", "import numpy, PIL, webdataset").Run() != nil {
		Missing(t, "python3 with webdataset, Pillow and NumPy")
	}
	cmd := exec.Command("python3", append([]string{Root(script)}, args...)...)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	NoError(t, err)
	return output
}
