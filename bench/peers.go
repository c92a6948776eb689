package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const hostScript = "bench/peers/host.py"

// peer is another loader. Its set-up is in peers/with_ID.py.
type peer struct {
	id, name, venv string
	ownFormat      bool // it does not read the folder "tar"
}

var (
	webdataset = peer{"webdataset", "webdataset", "bench", false}
	allPeers   = []peer{
		webdataset,
		{"litdata", "LitData", "bench", true},
		{"litdata_threads", "LitData's threads", "bench", true},
		{"mosaic", "MosaicML Streaming", "bench-mosaic", true},
		{"energon", "Megatron-Energon", "bench", true},
		{"dali", "DALI (CPU)", "bench", false},
		{"spdl", "SPDL", "bench", false},
	}
)

func chosen(id string) bool { return regexp.MustCompile(*peerList).MatchString(id) }

func chosenPeers() []peer {
	return slices.DeleteFunc(slices.Clone(allPeers), func(p peer) bool { return !chosen(p.id) })
}

// tool is a program that scripts/bench-tools installed.
func tool(env, name string) string {
	if !strings.Contains(*python, "/") {
		return name
	}
	return filepath.Join(*python, "..", "..", "..", env, "bin", name)
}

// task is what every peer in a comparison does.
type task struct {
	set      dataset
	endpoint string // without one, they read from the disk
	decode   bool
	recipe   string  // of peers/recipes.py, in place of the plain crop and flip
	seconds  float64 // after which they stop; 0 is at the first batch
	workers  []int
	score    func(prepared, trial) figure
}

// trial is a line from host.py.
type trial struct {
	epoch
	FirstSamples float64 `json:"first_samples"`
	FirstCPU     float64 `json:"first_cpu_s"`
	Whole, Ready bool
	TimedOut     bool `json:"timed_out"`
	Error        string
	heldMiB      float64
}

// steadyRate leaves out the peer's start, up to its first batch, which a long epoch would hide.
func steadyRate(_ prepared, t trial) figure {
	samples := t.Samples - t.FirstSamples
	return figure{value: samples / (t.Seconds - t.FirstBatch), cpu: (t.CPU - t.FirstCPU) / samples, heldMiB: t.heldMiB}
}

// peers makes a contender of each of those that were chosen.
func (b *bench) peers(p prepared, t task, among ...peer) (contenders []contender) {
	for _, peer := range among {
		if chosen(peer.id) {
			convertErr, settings := b.convert(peer, p, t), t.workers
			if peer.id == "dali" && (!t.decode || t.endpoint != "") { // its one reading thread is the limit
				settings = []int{cores}
			}
			contenders = append(contenders, contender{name: peer.name, role: rival, settings: settings, unit: "workers", run: func(workers int) (figure, error) {
				if convertErr != nil {
					return figure{}, convertErr
				}
				result, err := b.try(peer, p, t, workers)
				return t.score(p, result), err
			}})
		}
	}
	return contenders
}

// convert has a peer write its own files, with its own tools.
func (b *bench) convert(peer peer, p prepared, t task) error {
	folder := filepath.Join(p.folder, peer.id)
	err := once(folder+".written", func() error {
		if err := os.RemoveAll(folder); err != nil {
			return err
		}
		_, err := measure(tool(peer.venv, filepath.Base(*python)), hostScript, peer.id, "prepare", p.folder)
		return err
	})
	switch {
	case err != nil || !peer.ownFormat:
		return err
	case t.endpoint != "":
		return b.upload(p, peer.id)
	}
	return warm(folder)
}

func (b *bench) try(peer peer, p prepared, t task, workers int) (result trial, err error) {
	h, err := b.hostOf(peer)
	if err != nil {
		return result, err
	}
	cache, err := b.emptyCache()
	if err != nil {
		return result, err
	}
	defer os.RemoveAll(cache)
	request := map[string]any{
		"local": p.folder, "bucket_path": "", "endpoint": cmp.Or(t.endpoint, b.minio.URL), "cache": cache,
		"field": p.field, "decode": t.decode, "recipe": t.recipe, "workers": workers, "seconds": t.seconds,
	}
	var shards []string
	for _, file := range p.files {
		shards = append(shards, filepath.Base(file))
	}
	request["shards"] = shards
	if t.endpoint != "" {
		request["bucket_path"] = p.bucketPath()
	}
	peak := watchMemory(h.cmd.Process.Pid, true)
	if err = json.NewEncoder(h.requests).Encode(request); err == nil {
		result, err = h.await()
	}
	result.heldMiB = max(result.heldMiB, peak())
	switch {
	case err != nil:
	case result.Error != "":
		log.Print(h.lastWords())
		err = errors.New(result.Error)
	case result.Samples == 0 && result.TimedOut:
		err = errors.New("no batch came in time")
	case result.Samples == 0:
		err = fmt.Errorf("it ended without a result: %s", h.lastWords())
	case result.Whole && int(result.Samples) != p.size():
		err = fmt.Errorf("its epoch had %.0f of %d samples", result.Samples, p.size())
	}
	return result, err
}

// host is a process that has imported a peer, and waits for trials.
type host struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	replies  *bufio.Scanner
	log      string
}

func (b *bench) hostOf(peer peer) (*host, error) {
	if h := b.hosts[peer.id]; h != nil {
		return h, nil
	}
	h := &host{cmd: exec.Command(tool(peer.venv, filepath.Base(*python)), hostScript, peer.id), log: filepath.Join(b.kept, peer.id+".log")}
	stderr, err := os.Create(h.log)
	if err != nil {
		return nil, err
	}
	defer stderr.Close()
	h.cmd.Stderr = stderr
	requests, inErr := h.cmd.StdinPipe()
	replies, outErr := h.cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return nil, err
	}
	if err := h.cmd.Start(); err != nil {
		return nil, err
	}
	h.requests, h.replies, b.hosts[peer.id] = requests, bufio.NewScanner(replies), h
	_, err = h.await()
	return h, err
}

// await gathers the host's lines until it is ready for another trial.
func (h *host) await() (result trial, err error) {
	for err == nil && !result.Ready {
		if !h.replies.Scan() {
			return result, errors.New(h.lastWords())
		}
		if err = json.Unmarshal(h.replies.Bytes(), &result); err == nil && !result.Ready {
			result.heldMiB = treeKiB(strconv.Itoa(h.cmd.Process.Pid), true) / 1024 // a short trial may end between two looks
			_, err = h.requests.Write([]byte{'\n'})
		}
	}
	return result, err
}

func (h *host) lastWords() string {
	text, _ := os.ReadFile(h.log)
	return lastLines(string(text))
}

func (b *bench) stopHosts() {
	for _, h := range b.hosts {
		_ = h.requests.Close()
		_ = h.cmd.Process.Kill()
		_ = h.cmd.Wait()
	}
}
