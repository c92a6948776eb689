package tabulate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/command/tabulate"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/labels"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

func TestMain(m *testing.M) { check.Main(m) }

const samples = 600

// add joins a table to a new dataset, of which it holds so many samples at once.
func add(t *testing.T, atOnce int, table, keyColumn string) (tabulate.Added, fixture.Files, *fixture.Log, error) {
	t.Helper()
	defer func(usual int) { labels.SamplesAtOnce = usual }(labels.SamplesAtOnce)
	labels.SamplesAtOnce = atOnce
	files := fixture.Files{}
	for n := range samples {
		stem := fmt.Sprintf("part%d/é.%d", n%3, n)
		files[stem+".jpg"], files[stem+".depth_map"] = []byte("x"), []byte("x")
	}
	dir, _ := files.Pack(t, "", writer.Options{ShardSamples: 70})
	fetcher, err := fetch.New(fetch.Config{CacheDir: fetch.CacheOff})
	check.NoError(t, err)
	defer fetcher.Close()
	d, err := fetcher.Open(t.Context(), dir)
	check.NoError(t, err)
	log := &fixture.Log{}
	opts := source.Options{Labels: fixture.Files{"t.csv": []byte(table)}.Write(t) + "/t.csv", KeyColumn: keyColumn, Logger: log.Logger()}
	added, err := tabulate.Add(t.Context(), fetcher, d, &opts)
	return added, fixture.Read(t, dir+"/"+catalog.ColumnsDir), log, err
}

func TestALargeDatasetGetsTheColumnsThatASmallOneWould(t *testing.T) {
	spellings := []string{"part%d/é.%d.jpg", "part%d/é_%d", `part%d\é.%d.JPEG`, "é.%[2]d.depth_map", "part%d/e\u0301.%d.png", "/old/part%d/é.%d.jpg"}
	table := "n,file,text\n7,stranger.jpg,\n"
	for n := 10; n < samples; n++ {
		table += fmt.Sprintf("%d,%s,%s\n", n, fmt.Sprintf(spellings[n%len(spellings)], n%3, n), strings.Repeat("long ", n))
	}
	for _, keyColumn := range []string{"", "file"} {
		_, wanted, _, err := add(t, samples, table, keyColumn)
		check.NoError(t, err)
		for _, atOnce := range []int{1, 100} {
			added, stored, log, err := add(t, atOnce, table, keyColumn)
			check.NoError(t, err)
			check.Equal(t, stored, wanted)
			check.Equal(t, []int{added.Samples, log.Count("1 row has no file"), log.Count("10 files have no row")}, []int{samples - 10, 1, 1})
		}
	}
}

func TestALargeDatasetRefusesWhatASmallOneWould(t *testing.T) {
	for _, bad := range []struct{ table, keyColumn, message string }{
		{"file,n\né_1,1\npart1/é.1.jpg,2\n", "", "line 3: \"part1/é.1.jpg\" has an earlier row"},
		{"file,path\né.1.jpg,é.2.jpg\n", "", "two columns may name the files"},
		{"file,n\nstranger,1\n", "", "no row names any"},
		{"file,n\nstranger,1\n", "file", "no row names any"},
		{"file,n\né_1,1\n", "other", `no column "other"`},
	} {
		for _, atOnce := range []int{samples, 100} {
			_, _, _, err := add(t, atOnce, bad.table, bad.keyColumn)
			check.ErrorContains(t, err, bad.message)
		}
	}
}
