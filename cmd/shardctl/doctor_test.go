package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/command/doctor"
	"github.com/shardctl/shardctl/internal/testkit/browser"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/internal/testkit/videos"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/writer"
)

// diagnosis runs the doctor, after the words in before if there are any, and expects a bottleneck.
func diagnosis(t *testing.T, want doctor.Bottleneck, before []string, args ...string) (report doctor.Report) {
	t.Helper()
	line := slices.Concat(before, []string{"shardctl", "doctor", "--json", "--duration", "600ms"}, args)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), line[0], line[1:]...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	check.True(t, err == nil, "%v: %v: %s", line, err, &stderr)
	check.NoError(t, json.Unmarshal(output, &report))
	check.True(t, report.Bottleneck == want, "want %s, got %s: %s\n%+v\n%+v", want, report.Bottleneck, report.Verdict, report.Stages, report.Findings)
	return report
}

func adviceWith(t *testing.T, report doctor.Report, words string) doctor.Advice {
	t.Helper()
	i := slices.IndexFunc(report.Advice, func(a doctor.Advice) bool { return strings.Contains(a.Command, words) })
	check.True(t, i >= 0, "no advice has %q: %+v", words, report.Advice)
	return report.Advice[i]
}

func follow(t *testing.T, command string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "sh", "-c", command).CombinedOutput()
	check.True(t, err == nil, "%s: %v: %s", command, err, output)
}

func TestDoctorNamesTheNetworkAndItsAdviceMendsIt(t *testing.T) {
	_, proxy := s3server.Fake(t)
	t.Setenv("SHARDCTL_CACHE", filepath.Join(t.TempDir(), "it's <b>; $(exit 1)"))
	source, _ := fixture.Random(1, 128, 100_000).Pack(t, "s3://datasets/<i>d", writer.Options{})
	proxy.Set(faultproxy.Link{Rate: 8e6, Latency: 40 * time.Millisecond})
	page := filepath.Join(t.TempDir(), "doctor.html")
	report := diagnosis(t, doctor.Network, nil, source, "--batch", "32", "--step-time=100ms", "--cache", "off", "--report", page)
	check.Equal(t, report.Needed, 320)
	check.True(t, report.Store.LooksFar && report.Store.RoundTrip >= 0.04 && report.Store.Rate < 12e6, "store: %+v", report.Store)
	check.True(t, report.Fit.InRAM && report.Fit.OnDisk && !report.Compression[0].Pays, "%+v, %+v", report.Fit, report.Compression)
	check.True(t, slices.ContainsFunc(report.Run.Timeline, func(tick doctor.Tick) bool { return tick.Network > 0 && tick.WaitShare > 0.5 }), "%+v", report.Run)

	seen := browser.Open(t, page, "h1", ".name.bad", ".fill", "pre", "svg path")
	check.True(t, strings.HasPrefix(seen.Texts["h1"][0], source), "heading: %q", seen.Texts["h1"])
	check.Equal(t, seen.Texts[".name.bad"], []string{"store"})
	check.Equal(t, seen.Texts["pre"][0], report.Advice[0].Command)
	check.Equal(t, [2]int{len(seen.Texts[".fill"]), len(seen.Texts["svg path"])}, [2]int{2, 2})

	proxy.Set(faultproxy.Link{})
	follow(t, adviceWith(t, report, "shardctl sync").Command)
	proxy.Set(faultproxy.Link{Rate: 8e6})
	report = diagnosis(t, doctor.None, nil, source, "--batch", "32", "--step-time", "100ms")
	check.True(t, len(report.Advice) == 0 && report.Stages[1].Name == "cache disk" && report.Stages[1].Ceiling > 0, "%+v, %+v", report.Advice, report.Stages)
}

func TestDoctorFindsThatCompressionPays(t *testing.T) {
	_, proxy := s3server.Fake(t)
	files := fixture.Files{}
	for i := range 200 {
		files[fmt.Sprint(i, ".txt")] = bytes.Repeat(fmt.Append(nil, "sample ", i), 4000)
	}
	source, _ := files.Pack(t, "s3://datasets/d", writer.Options{ShardSamples: 20})
	proxy.Set(faultproxy.Link{Rate: 8e6})
	report := diagnosis(t, doctor.Network, nil, source, "--step-time", "10ms", "--checkpoints", "1PB")
	check.True(t, report.Store.SmallShards && !report.Fit.OnDisk, "%+v, %+v", report.Store, report.Fit)
	check.Equal(t, report.Advice[0].Command, "shardctl pack s3://datasets/d DEST --compress zstd")
	check.True(t, report.Advice[0].Gain > 2 && report.Compression[0].Size < 0.1, "%+v, %+v", report.Advice, report.Compression)
}

func TestDoctorNamesMemory(t *testing.T) {
	_, proxy := s3server.Fake(t)
	source, _ := fixture.Random(1, 1000, 10_000).Pack(t, "s3://datasets/d", writer.Options{})
	proxy.Set(faultproxy.Link{Latency: 150 * time.Millisecond})
	// The budget holds so few samples that each round trip brings only those.
	report := diagnosis(t, doctor.Memory, nil, source, "--batch", "4", "--step-time", "2ms", "--cache", "off", "--memory", "300KB", "--lanes", "4", "--duration", "2s")
	check.True(t, adviceWith(t, report, "--memory 1").Gain > 1.3, "%+v", report.Advice)

	proxy.Set(faultproxy.Link{})
	report = diagnosis(t, doctor.Memory, nil, source, "--step-time", "100ms", "--cache", "off", "--memory", "100KB")
	follow(t, report.Advice[0].Command+" --steps 1")
}

func TestDoctorNamesTheDisk(t *testing.T) {
	source, _ := fixture.Random(1, 64, 20_000).Pack(t, "", writer.Options{})
	slowDisk := []string{"strace", "-f", "--seccomp-bpf", "-o", os.DevNull, "-e", "trace=pread64", "-e", "inject=pread64:delay_enter=50ms", "-P", source + "/shard-000000.tar"}
	if exec.Command(slowDisk[0], append(slowDisk[1:], "true")...).Run() != nil {
		check.Missing(t, "strace")
	}
	args := []string{source, "--step-time", "50ms", "--connections", "1"}
	adviceWith(t, diagnosis(t, doctor.Disk, slowDisk, args...), "--connections 64")
	diagnosis(t, doctor.None, nil, args...)
}

func photoShards(t *testing.T, width, height int) string {
	files, photo := fixture.Files{}, pictures.JPEG(0, width, height)
	for i := range 16 {
		files[fmt.Sprint(i, ".jpg")] = photo
	}
	packed, _ := files.Pack(t, "", writer.Options{})
	return packed
}

func TestDoctorNamesTheCores(t *testing.T) {
	source := photoShards(t, 800, 600)
	report := diagnosis(t, doctor.CPU, nil, source, "--batch", "8", "--step-time", "50us", "--workers", "1", "--image", "resize=36,random-resized-crop=32,flip")
	follow(t, strings.Replace(adviceWith(t, report, "--resize 36").Command, "DEST", t.TempDir(), 1))
	follow(t, adviceWith(t, report, "--cache-decoded").Command)

	p := start(t, "doctor", source, "--duration", "300ms", "--batch", "1", "--step-time", "400ms", "--image", "random-resized-crop=32")
	p.lines(t)
	check.True(t, strings.HasPrefix(p.stdout.String(), "bottleneck: none\n") && strings.Contains(p.stdout.String(), "nothing needs changing"), "%s", &p.stdout)
}

func TestDoctorCountsTheRowsOfTables(t *testing.T) {
	source := filepath.Join(t.TempDir(), "rows.jsonl")
	check.NoError(t, os.WriteFile(source, bytes.Repeat([]byte(`{"text": "some words"}`+"\n"), 5000), 0o600))
	p := start(t, "doctor", source, "--duration", "300ms")
	p.lines(t)
	check.True(t, strings.Contains(p.stdout.String(), "the rows of tables, on"), "%s", &p.stdout)
}

func TestDoctorTellsLooseFilesFromBadSources(t *testing.T) {
	_, proxy := s3server.Fake(t)
	bucket, err := s3.Open(t.Context(), "s3://datasets/loose", s3.Options{})
	check.NoError(t, err)
	for name, data := range fixture.Random(1, 10, 1000) {
		check.NoError(t, bucket.Put(t.Context(), "a/b/"+name, data))
	}
	proxy.Set(faultproxy.Link{Latency: 50 * time.Millisecond})
	report := diagnosis(t, doctor.Network, nil, "s3://datasets/loose", "--step-time", "10ms")
	check.True(t, report.Store.LooseFiles, "%+v", report.Store)
	check.Equal(t, report.Advice[0].Command, "shardctl pack s3://datasets/loose DEST")

	start(t, "doctor", t.TempDir()).expectFailure(t, "no shards found")
	start(t, "doctor", fixture.Files{"train/a.tar": tarOfPairs(t, "a.txt", "x")}.Write(t)).expectFailure(t, "no shards")
	text := fixture.Files{"a.tar": tarOfPairs(t, "named.txt", "x")}.Write(t)
	start(t, "doctor", text, "--image", "decode", "--duration", "1s").expectFailure(t, `sample "named": it has no picture`)
}

func TestLargeVideosGetTheAdviceToConvertThem(t *testing.T) {
	files, video := fixture.Files{}, videos.NewFolder(t).Make("-f lavfi -i testsrc2=640x360:r=25:d=4 -preset veryfast a.mp4")
	for i := range 4 {
		files[fmt.Sprint(i, ".mp4")] = video
	}
	source, _ := files.Pack(t, "", writer.Options{})
	args, converted := []string{"--batch", "1", "--video", "clip=8:start=center,random-resized-crop=56"}, t.TempDir()
	report := diagnosis(t, doctor.CPU, nil, append([]string{source, "--step-time", "50us"}, args...)...)
	follow(t, strings.Replace(adviceWith(t, report, "--video-size 64").Command, "DEST", converted, 1))
	follow(t, "shardctl read "+converted+" "+strings.Join(args, " "))
}
