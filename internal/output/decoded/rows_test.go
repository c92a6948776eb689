package decoded

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestRowsKeepTheirFormat(t *testing.T) {
	store, rows := InMemory(1<<20, slog.Default()), Rows{Count: 3, Bytes: 2}
	defer store.Close()
	key := PictureKey(Group("shard", "whole pictures"), 1, 2, "jpg")
	check.True(t, store.PutRows(key, rows, []byte("ab.cd.ef"), 3, new([]byte)), "there was no room")
	check.Golden(t, "cache/decoded-rows-v1.txt", fmt.Appendf(nil, "%s %x\n", key.Name, store.GetRows(key, rows, 0, 3, nil)))
	check.Equal(t, string(store.GetRows(key, rows, 2, 3, nil)[:2]), "ef")
}
