package publish

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

const lockFormat = 1

// process is the content of a lock file.
type process struct {
	Format int    `json:"format"`
	Host   string `json:"host"`
	PID    int    `json:"pid"`
	// Namespace names the boot and the container within which PID has a meaning. It is empty without Linux's /proc.
	Namespace string `json:"namespace,omitempty"`
	// Started tells the process from a later one with the same PID.
	Started string `json:"started,omitempty"`
}

var thisProcess = sync.OnceValue(func() process {
	p := process{Format: lockFormat, PID: os.Getpid()}
	p.Host, _ = os.Hostname() // it may stay empty
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, namespaceErr := os.Readlink("/proc/self/ns/pid")
	self, _ := os.Readlink("/proc/self") // another number where /proc is an outer container's
	started, _, err := readStat(p.PID)
	if errors.Join(bootErr, namespaceErr, err) == nil && self == strconv.Itoa(p.PID) {
		p.Namespace, p.Started = string(bytes.TrimSpace(boot))+" "+namespace, started
	}
	return p
})

func (p process) String() string {
	switch p {
	case process{}:
		return "an unknown process"
	case thisProcess():
		return "a pack or Writer in this process"
	}
	return fmt.Sprintf("process %d on %q", p.PID, p.Host)
}

type processState int

const (
	unknown processState = iota // as for any process on another machine
	running                     // or suspended
	ended
)

func (p process) state() processState {
	if here := thisProcess(); p.Namespace == "" || p.Namespace != here.Namespace || p.Host != here.Host || p.PID <= 0 {
		return unknown
	}
	started, isEnding, err := readStat(p.PID)
	switch {
	case err != nil && errors.Is(syscall.Kill(p.PID, 0), syscall.ESRCH):
		return ended
	case err != nil: // /proc may hide other users' processes
		return unknown
	case isEnding || started != p.Started:
		return ended
	}
	return running
}

// readStat reads /proc/PID/stat. A process is ending from the moment that it is killed until its parent collects it.
func readStat(pid int) (started string, isEnding bool, err error) {
	// The fields are counted from the one after the command's name.
	const flagsField, startedField, signalsField, exitingFlag = 6, 19, 28, 4
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if err != nil || len(fields) <= signalsField {
		return "", false, errors.Join(errors.New("no process status"), err)
	}
	flags, flagsErr := strconv.ParseUint(fields[flagsField], 10, 64)
	signals, signalsErr := strconv.ParseUint(fields[signalsField], 10, 64)
	return fields[startedField], flags&exitingFlag != 0 || signals&(1<<(syscall.SIGKILL-1)) != 0, errors.Join(flagsErr, signalsErr)
}
