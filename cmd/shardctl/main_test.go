package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/shardctl/shardctl/internal/dataset/keylist"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
)

type isolated struct{ *testing.M }

func (m isolated) Run() int { return check.Run(m.M) }

// TestMain puts this test binary on PATH as shardctl.
func TestMain(m *testing.M) {
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // or each run of it takes a second more
	retry.Default.LeastSilence = time.Hour       // or a busy machine would add to the requests that tests count
	testscript.Main(isolated{m}, map[string]func(){"shardctl": main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			for name, value := range check.Offline(env.WorkDir) {
				env.Setenv(name, value)
			}
			env.Setenv("GORACE", os.Getenv("GORACE"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// status N ARGS runs shardctl, and expects that exit status.
			"status": func(ts *testscript.TestScript, _ bool, args []string) {
				got := 0
				if exit, ok := errors.AsType[*exec.ExitError](ts.Exec("shardctl", args[1:]...)); ok {
					got = exit.ExitCode()
				}
				check.True(scriptT{ts}, strconv.Itoa(got) == args[0] && !strings.Contains(ts.ReadFile("stderr"), "goroutine"), "exit status %d", got)
			},
			// photos DIR N draws N samples.
			"photos": func(ts *testscript.TestScript, _ bool, args []string) {
				count, _ := strconv.Atoi(args[1])
				var photos [][]byte
				for n := range count {
					photos = append(photos, pictures.JPEG(n, 60-n, 40+n))
				}
				ts.Check(pictures.Fill(ts.MkAbs(args[0]), count, photos))
			},
			// flip FILE OFFSET damages a file.
			"flip": func(ts *testscript.TestScript, _ bool, args []string) {
				offset, _ := strconv.Atoi(args[1])
				fixture.FlipBit(scriptT{ts}, ts.MkAbs(args[0]), offset)
			},
		},
	})
}

type scriptT struct{ *testscript.TestScript }

func (scriptT) Helper() {}

// line is any line of JSON that a command prints.
type line struct {
	Keys, SHA256 []string
	Key          string
	Fields       map[string]int64
	Samples      int
	Network      int64 `json:"network_bytes"`
	Reused       int   `json:"reused_shards"`
}

type process struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

func start(t *testing.T, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(t.Context(), "shardctl", args...)}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	check.NoError(t, p.Start())
	return p
}

func (p *process) lines(t *testing.T) []line {
	t.Helper()
	err := p.Wait()
	check.True(t, err == nil, "%v: %v: %s", p.Args, err, &p.stderr)
	return parseLines(t, p.stdout.Bytes())
}

func parseLines(t *testing.T, output []byte) (lines []line) {
	for text := range bytes.Lines(output) {
		if bytes.HasPrefix(text, []byte("{")) {
			lines = append(lines, line{})
			check.NoError(t, json.Unmarshal(text, &lines[len(lines)-1]))
		}
	}
	return lines
}

func shardctl(t *testing.T, args ...string) []line {
	t.Helper()
	return start(t, args...).lines(t)
}

func (p *process) expectFailure(t *testing.T, parts ...string) {
	t.Helper()
	_ = p.Wait() // the status is checked below
	check.Equal(t, p.ProcessState.ExitCode(), 1)
	check.ErrorContains(t, errors.New(p.stderr.String()), parts...)
}

// digests lists each sample's key and digest, in order.
func digests(lines []line) (samples []string) {
	for _, l := range lines {
		for i, key := range l.Keys {
			samples = append(samples, key+" "+l.SHA256[i])
		}
	}
	return samples
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{"a\ncafé\n", "\ufeffa\r\n\r\ncafé \r\n", "a\rcafé", "\xff\xfea\x00\r\x00\n\x00c\x00a\x00f\x00\xe9\x00"} {
		keys, err := keylist.ReadFile(fixture.Files{"keys": []byte(text)}.Write(t)+"/keys", "")
		check.NoError(t, err)
		check.Equal(t, keys, []string{"a", "café"})
	}
}
