package main

import (
	"bufio"
	"bytes"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/writer"
)

// startService returns once the service listens, with its HOST:PORT.
func startService(t *testing.T, source, listen string, flags ...string) (*process, string) {
	t.Helper()
	p := &process{Cmd: exec.CommandContext(t.Context(), "shardctl", append([]string{"serve", source, "--listen", listen, "--cache-size", "1GiB"}, flags...)...)}
	p.Stderr = &p.stderr
	output, err := p.StdoutPipe()
	check.NoError(t, err)
	check.NoError(t, p.Start())
	t.Cleanup(func() { _ = p.Wait() })
	line, _ := bufio.NewReader(output).ReadString('\n')
	address, isUp := strings.CutPrefix(strings.TrimRight(line, "/\n"), "serving http://")
	if !isUp {
		t.Fatalf("%v: %s", p.Wait(), &p.stderr)
	}
	return p, address
}

func TestLosingTheServiceNeverGivesWrongData(t *testing.T) {
	files, lookalike := fixture.Random(1, 160, 100<<10), fixture.Files{}
	for name, data := range files { // the same names and sizes
		lookalike[name] = append([]byte{data[0] ^ 1}, data[1:]...)
	}
	for _, isIndexed := range []bool{true, false} {
		var stores []*faultproxy.Proxy
		for _, content := range []fixture.Files{files, lookalike} {
			dir, _ := content.Pack(t, "", writer.Options{ShardSamples: 80})
			if !isIndexed {
				check.NoError(t, os.RemoveAll(dir+"/.shardctl"))
			}
			stores = append(stores, served.Web(t, dir))
		}
		for _, comesBackWith := range stores {
			const shards = "/shard-{000000..000001}.tar"
			cache := t.TempDir()
			service, address := startService(t, stores[0].URL+shards, "127.0.0.1:0", "--cache", cache)
			r, err := reader.Open(t.Context(), "http://"+address+shards, reader.Options{CacheDir: reader.CacheOff, BatchSize: 4, Lanes: 2, Epochs: 1, Logger: slog.New(slog.DiscardHandler)})
			check.NoError(t, err)
			stores[0].Set(faultproxy.Link{Rate: 2e6}) // so that the service dies in the midst of downloads and replies
			stores[0].ShardBytes.Store(0)
			type outcome struct {
				keys map[string]int
				err  error
			}
			ended := make(chan outcome)
			go func() {
				got := outcome{keys: map[string]int{}}
				defer func() { ended <- got }()
				for batch, err := range r.Epoch(t.Context()) {
					got.err = err
					if err != nil {
						return
					}
					for _, sample := range batch.Valid() {
						got.keys[sample.Key]++
						if !bytes.Equal(sample.Fields[0].Data, files[sample.Key+"."+sample.Fields[0].Name]) {
							t.Errorf("sample %s is wrong", sample.Key)
						}
					}
				}
			}()
			served.Await(t, "a download", func() bool { return stores[0].ShardBytes.Load() > 3<<19 })
			check.NoError(t, service.Process.Kill())
			_ = service.Wait() // it was killed
			stores[0].Set(faultproxy.Link{})
			service, _ = startService(t, comesBackWith.URL+shards, address, "--cache", cache)

			if got := <-ended; comesBackWith == stores[0] {
				check.NoError(t, got.err)
				check.True(t, len(got.keys) == 160 && r.Stats().Samples == 160, "%d samples had %d keys", r.Stats().Samples, len(got.keys))
			} else {
				check.ErrorContains(t, got.err, "changed")
			}
			check.NoError(t, errors.Join(r.Close(), service.Process.Signal(syscall.SIGTERM), service.Wait()))
		}
	}
}

func TestServeWithAToken(t *testing.T) {
	dir, _ := fixture.Random(2, 20, 100).Pack(t, "", writer.Options{})
	want := digests(shardctl(t, "read", dir, "--keys", "--digest"))
	_, address := startService(t, dir, "127.0.0.1:0", "--token-file", fixture.Files{"token": []byte("\ufeffs3cret\r\n")}.Write(t)+"/token")
	check.Equal(t, digests(shardctl(t, "read", "http://:s3cret@"+address, "--keys", "--digest")), want)
	for _, source := range []string{"http://" + address, "http://:s3cret-not@" + address, "http://" + address + "/shard-000000.tar?token=s3cret-not"} {
		refused := start(t, "read", source)
		refused.expectFailure(t, "401", "the token is missing or wrong")
		check.True(t, !strings.Contains(refused.stderr.String(), "s3cret"), "%s", &refused.stderr)
	}
}

func TestServeKeepsOutOtherUsersUnlessTheyHaveTheToken(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil || os.Geteuid() != 0 {
		check.Missing(t, "curl, or the right to run it as another user")
	}
	const nobody = 65534
	statusFor := func(uid uint32, url string, flags ...string) string {
		curl := exec.Command("curl", append(flags, "--silent", "--globoff", "--output", "/dev/null", "--write-out", "%{http_code}", url)...)
		curl.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		status, err := curl.Output()
		check.NoError(t, err)
		return string(status)
	}
	dir, _ := fixture.Random(2, 20, 100).Pack(t, "", writer.Options{})
	_, address := startService(t, dir, "127.0.0.1:0")
	for _, path := range []string{"/shard-000000.tar", "/.shardctl/shard.json", "/metrics"} {
		check.Equal(t, []string{statusFor(0, address+path), statusFor(nobody, address+path)}, []string{"200", "403"})
	}
	check.Equal(t, statusFor(nobody, address+"/hint", "--data", `{"client_id":"a","anticipated_keys":["00001"]}`), "403")
	check.Equal(t, statusFor(nobody, address+"/healthz"), "200")
	_, address = startService(t, dir, "127.0.0.1:0", "--token-file", fixture.Files{"token": []byte("s3cret")}.Write(t)+"/token")
	check.Equal(t, statusFor(nobody, address+"/shard-000000.tar?token=s3cret"), "200")
}
