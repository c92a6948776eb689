package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// epoch is a line that shardctl and the peers both print.
type epoch struct {
	Requests     float64
	Samples      float64
	Bytes        int64 // of info
	Seconds      float64
	FirstBatch   float64 `json:"first_batch_s"`
	NetworkBytes int64   `json:"network_bytes"`
	CPU          float64 `json:"cpu_s"`      // from programs that leave their imports out
	LoopCPU      float64 `json:"loop_cpu_s"` // that of the training loop's thread
	Padding      float64 // a share, from lhotse_padding.py
}

func (e epoch) rate() float64 { return e.Samples / e.Seconds }

type outcome struct {
	epochs       []epoch
	lines        []float64 // when each line of output came, in seconds from the start
	seconds, cpu float64
	peakMiB      int64   // the resident size of the largest process, mapped files included
	diskBytes    int64   // read from the disk, and not from the page cache
	heldMiB      float64 // see watchMemory
}

// total adds up the epochs.
func (o outcome) total() (sum epoch) {
	for _, e := range o.epochs {
		sum.Samples, sum.Seconds, sum.CPU = sum.Samples+e.Samples, sum.Seconds+e.Seconds, sum.CPU+e.CPU
	}
	return sum
}

func shardctl(args ...string) (outcome, error) { return measure("bin/shardctl", args...) }

func measure(program string, args ...string) (result outcome, err error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	output, err := cmd.StdoutPipe()
	// A child's peak begins at its parent's, so that is set back to what the benchmark still holds.
	debug.FreeOSMemory()
	err = errors.Join(err, os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
	began := time.Now()
	if err = errors.Join(err, cmd.Start()); err != nil {
		return result, err
	}
	peak := watchMemory(cmd.Process.Pid, false)
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadBytes('\n')
		if len(line) > 0 {
			result.lines = append(result.lines, time.Since(began).Seconds())
		}
		if e := (epoch{}); json.Unmarshal(line, &e) == nil {
			result.epochs = append(result.epochs, e)
		}
		if err != nil {
			break
		}
	}
	err = cmd.Wait()
	result.seconds, result.heldMiB = time.Since(began).Seconds(), peak()
	if err == nil && strings.Contains(stderr.String(), "no room on its disk") { // which would spare it the writing
		err = errors.New("the disk is too full for the cache")
	}
	if err != nil {
		return result, fmt.Errorf("%s %v: %w: %s", program, args, err, lastLines(stderr.String()))
	}
	result.cpu = (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
	usage := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	result.peakMiB, result.diskBytes = usage.Maxrss>>10, usage.Inblock*512
	return result, nil
}

func lastLines(text string) string { return strings.TrimSpace(text[max(0, len(text)-2000):]) }

// watchMemory follows the anonymous and shared memory of a process and its descendants, in which a page that several of
// them map counts once. Mapped files are left out: they are the page cache, whether code or data.
// A host only forks the process of interest, so the pages that it alone has are left out too.
// The function that it returns ends the watch, and gives the peak in MiB.
func watchMemory(pid int, isHost bool) (peak func() float64) {
	stop, done := make(chan struct{}), make(chan float64)
	go func() {
		var most float64
		for pause := 10 * time.Millisecond; ; {
			select {
			case <-stop:
				done <- most
				return
			case <-time.After(pause):
			}
			began := time.Now()
			most = max(most, treeKiB(strconv.Itoa(pid), isHost)/1024)
			pause = min(max(20*time.Millisecond, 25*time.Since(began)), time.Second) // reading walks the page tables
		}
	}()
	return func() float64 { close(stop); return <-done }
}

func treeKiB(pid string, isHost bool) float64 {
	children := childrenOf(pid)
	if !isHost && children == nil { // it shares nothing, and these counters cost nothing to read
		sizes := sizesIn("/proc/" + pid + "/status")
		return sizes["RssAnon:"] + sizes["RssShmem:"]
	}
	sizes := sizesIn("/proc/" + pid + "/smaps_rollup")
	sum := sizes["Pss_Anon:"] + sizes["Pss_Shmem:"]
	if isHost {
		sum -= sizes["Private_Dirty:"]
	}
	for ; len(children) > 0; children = append(children[1:], childrenOf(children[0])...) {
		sizes = sizesIn("/proc/" + children[0] + "/smaps_rollup")
		sum += sizes["Pss_Anon:"] + sizes["Pss_Shmem:"]
	}
	return sum
}

func childrenOf(pid string) (children []string) {
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		children = append(children, strings.Fields(string(text))...)
	}
	return children
}

// sizesIn reads lines such as "Pss_Anon: 4 kB". A process that has ended has none.
func sizesIn(path string) map[string]float64 {
	text, _ := os.ReadFile(path)
	sizes := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) == 3 {
			sizes[words[0]], _ = strconv.ParseFloat(words[1], 64)
		}
	}
	return sizes
}

// cpuOf is another process's CPU time so far, in seconds.
func cpuOf(pid int) (seconds float64) {
	const userTicks, ticksASecond = 11, 100 // the field after the name, which that of system ticks follows
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > userTicks+1 {
		for _, field := range fields[userTicks:][:2] {
			ticks, _ := strconv.ParseFloat(field, 64)
			seconds += ticks / ticksASecond
		}
	}
	return seconds
}

// ownCPU is this process's CPU time so far, in seconds.
func ownCPU() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}
