package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
)

func init() { measurements["serve"] = (*bench).prefetchService }

// pacedJob is what webdataset_steps.py prints. Its share of waiting is that after the first batch.
type pacedJob struct {
	Samples    int
	FirstBatch float64 `json:"first_batch_s"`
	WaitShare  float64 `json:"wait_share"`
}

// prefetchService runs a cold epoch of a job whose steps take half as much again as its workers' connections carry.
func (b *bench) prefetchService() error {
	p, err := b.remote(photoSet)
	if err != nil {
		return err
	}
	link := faultproxy.Start(b.minio.URL, distantLink)
	defer link.Close()
	workers := min(max(1, cores/2), 4) // MinIO, the link and the service need the other cores
	demand := 1.5 * float64(workers) * distantLink.ConnectionRate / 1e6
	step := p.megabytes(64) / demand
	read := func(folder, mode string) (job pacedJob, err error) {
		cmd := exec.Command(*python, "bench/webdataset_steps.py", fmt.Sprintf("%sshard-{000000..%06d}.tar", folder, p.shards-1), fmt.Sprint(workers), fmt.Sprint(step), mode)
		cmd.Stderr = os.Stderr
		output, err := cmd.Output()
		if err = errors.Join(err, json.Unmarshal(output, &job)); err == nil && job.Samples != p.size() {
			err = fmt.Errorf("webdataset read %d of %d samples", job.Samples, p.size())
		}
		return job, err
	}
	ways := []struct {
		name, mode     string
		isServed       bool
		waits, startup []float64
	}{
		{name: fmt.Sprintf("stock webdataset over the far link (workers: %d), taking %.0f MB/s in steps of %.0f ms", workers, demand, 1000*step), mode: "plain"},
		{name: "the same through `serve`", mode: "plain", isServed: true},
		{name: "the same through `serve`, with hints", mode: "hints", isServed: true},
	}
	for range *runs {
		for i := range ways {
			way, folder, stop := &ways[i], link.URL+"/"+p.bucketPath()+"/tar/", func() error { return nil }
			if way.isServed {
				if folder, stop, err = b.startService(p.remote(), link.URL); err != nil {
					return err
				}
			}
			job, err := read(folder, way.mode)
			if err = errors.Join(err, stop()); err != nil {
				return err
			}
			way.waits, way.startup = append(way.waits, 100*job.WaitShare), append(way.startup, job.FirstBatch)
		}
	}
	for _, way := range ways {
		target := ""
		if way.mode == "hints" {
			target = "under 5%"
		}
		b.report(way.name, target, target == "" || median(way.waits) < 5, "waits %.1f%% of the time (%.1f–%.1f), after a first batch in %.2f s",
			median(way.waits), slices.Min(way.waits), slices.Max(way.waits), median(way.startup))
	}
	return nil
}

// startService starts it with an empty cache.
func (b *bench) startService(source, endpoint string) (url string, stop func() error, err error) {
	cache, err := b.emptyCache()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command("bin/shardctl", "serve", source, "--endpoint", endpoint, "--cache", cache, "--listen", "127.0.0.1:0")
	cmd.Stderr, cmd.Env = os.Stderr, append(os.Environ(), "SHARDCTL_TOKEN=")
	output, err := cmd.StdoutPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		return "", nil, err
	}
	line, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		return "", nil, fmt.Errorf("the service did not start: %w", errors.Join(err, cmd.Wait()))
	}
	return strings.TrimSpace(strings.TrimPrefix(line, "serving ")), func() error { return errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()) }, nil
}
