package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/writer"
)

// The columns of that dataset are of format 1. Its second sample has NaN, and its first an id that a float64 cannot hold.
func TestColumnsThatWereStoredWronglyAreRefusedUntilMeasuredAgain(t *testing.T) {
	dir := fixture.Read(t, check.Root("testdata/v1/misread-columns")).Write(t)
	keysWhere := func(test string) (keys string) {
		for _, sample := range shardctl(t, "ls", dir, "--json", "--where", test) {
			keys += sample.Key
		}
		return keys
	}
	check.Equal(t, keysWhere(`key != "1"`), "02")
	start(t, "read", dir, "--where", "not (json.nsfw > 0.5)").expectFailure(t, "misread NaN", "shardctl columns SRC")
	shardctl(t, "columns", dir)
	check.Equal(t, []string{keysWhere("not (json.nsfw > 0.5)"), keysWhere("json.score == nil"), keysWhere("json.id % 2 == 1")}, []string{"0", "1", "02"})
}

func TestAReaderNeverMixesOldAndNewColumns(t *testing.T) {
	dir, _ := fixture.Random(1, 4, 10).Pack(t, "", writer.Options{ShardSamples: 2, NoShuffle: true})
	tables := fixture.Files{"old.csv": []byte("key,n\n00000,1\n00001,2\n00002,1\n00003,2"), "new.csv": []byte("key,n\n00000,2\n00001,1\n00002,2\n00003,1")}.Write(t)
	for _, flags := range [][]string{{"read", "--where", "n == 1"}, {"read", "--batch-budget", "n=4"}, {"sync", "--to", t.TempDir()}, {"pack", t.TempDir()}} {
		shardctl(t, "columns", dir, "--from", tables+"/old.csv")
		var mu sync.Mutex
		gets := 0
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			if strings.Contains(r.URL.Path, "/added/") && r.Header.Get("Range") == "" {
				gets++
				if gets == 2 { // a whole run of the writer falls between the reader's two files
					shardctl(t, "columns", dir, "--from", tables+"/new.csv")
				}
			}
			if info, err := os.Stat(dir + r.URL.Path); err == nil {
				w.Header().Set("ETag", fmt.Sprintf(`"%d"`, info.ModTime().UnixNano()))
			}
			http.ServeFile(w, r, dir+r.URL.Path)
		}))
		start(t, append([]string{flags[0], server.URL}, flags[1:]...)...).expectFailure(t, "while they were being read")
		server.Close()
	}
}
