package bufpool

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestBuffersNeverOverlapAndThePoolStaysNearItsPeak(t *testing.T) {
	const spare = 4 << 20
	pool, rng := New(spare), rand.New(rand.NewPCG(1, 2))
	var held [][]byte
	var lent, peak int
	put := func(i int) {
		if buffer := held[i]; bytes.Count(buffer, buffer[:1]) != len(buffer) {
			t.Fatal("a buffer was overwritten")
		}
		lent -= cap(held[i])
		pool.Put(held[i])
		held = slices.Delete(held, i, i+1)
	}
	for round := range 400 {
		buffer, err := pool.Get(Smallest + rng.IntN(Smallest<<rng.IntN(10)))
		if err != nil {
			t.Fatal(err)
		}
		copy(buffer, bytes.Repeat([]byte{byte(round)}, len(buffer)))
		held, lent = append(held, buffer), lent+cap(buffer)
		peak = max(peak, lent)
		if Mapped() > int64(peak+spare) {
			t.Fatalf("%d bytes are mapped, and at most %d were lent", Mapped(), peak)
		}
		for len(held) > round%40 {
			put(rng.IntN(len(held)))
		}
	}
	for pool.Close(); len(held) > 0; {
		put(0)
	}
	if Mapped() != 0 {
		t.Fatalf("%d bytes are still mapped", Mapped())
	}
}
