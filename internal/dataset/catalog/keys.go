package catalog

import (
	"iter"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// keyFactor makes the hash of keys a polynomial, so that those of shards add up to one that is the same for any sharding.
const keyFactor = 0x9e3779b97f4a7c15

func hashKeys(shard *Shard, index []byte) (string, error) {
	var sum uint64
	err := shard.Tables(index, func(_ Chunk, table *Table) error {
		for i := range table.Len() {
			key, _ := table.At(i)
			sum = sum*keyFactor + xxhash.Sum64String(key)
		}
		return nil
	})
	return strconv.FormatUint(sum, 16), err
}

// HashOfKeys is the same for shards that have the same keys in the same order. It is 0 if any shard's is not known.
func HashOfKeys(shards iter.Seq[*Shard]) (sum uint64) {
	for shard := range shards {
		own, err := strconv.ParseUint(shard.Keys, 16, 64)
		if err != nil {
			return 0
		}
		for power, factor := shard.Samples, uint64(keyFactor); power > 0; power, factor = power/2, factor*factor {
			if power%2 == 1 {
				sum *= factor
			}
		}
		sum += own
	}
	return sum
}
