package main

import (
	"fmt"
	"os"
	"path/filepath"
)

// packCopies makes a dataset of so many samples, which take turns among a few files.
func packCopies(dest string, files []string, samples, perShard int) (_ string, err error) {
	links := dest + "-files"
	err = os.Mkdir(links, 0o777)
	for i := 0; i < samples && err == nil; i++ {
		file := files[i%len(files)]
		err = os.Link(file, filepath.Join(links, fmt.Sprintf("%05d%s", i, filepath.Ext(file))))
	}
	if err == nil {
		_, err = shardctl("pack", links, dest, "--shard-samples", fmt.Sprint(perShard))
	}
	return dest, err
}

// timedLoops makes contenders of shardctl and the chosen peers, in a script that uses timed_loop.py.
func timedLoops(script, source string, peers ...peer) []contender {
	seconds := "4"
	if *quick {
		seconds = "1"
	}
	loop := func(id string) func(int) (figure, error) {
		return func(int) (figure, error) {
			result, err := measure(*python, script, id, source, fmt.Sprint(cores), seconds)
			total := result.total()
			return figure{value: total.rate(), cpu: total.CPU / total.Samples, heldMiB: result.heldMiB}, err
		}
	}
	contenders := []contender{{name: fromPython, role: ours, run: loop(us)}}
	for _, p := range peers {
		if chosen(p.id) {
			contenders = append(contenders, contender{name: p.name, role: rival, settings: []int{cores}, unit: "workers", run: loop(p.id)})
		}
	}
	return contenders
}
