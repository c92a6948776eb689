package catalog

import (
	"fmt"
	"strings"
)

// MaxParts bounds the packs that share one source.
const MaxParts = 100_000

const (
	// ReceiptEnding ends the name of the file that says which pack a shard is from. It is written before the shard
	// appears, and deleted once the manifest has.
	ReceiptEnding = ".done"
	reportEnding  = ".part"
)

// PartName is where a finished part lists its shards, until they are published.
func PartName(part int) string { return fmt.Sprintf("%s/%06d%s", Dir, part, reportEnding) }

// IsLeftover reports whether a file in Dir is of no use once a pack is published.
func IsLeftover(name string) bool {
	return strings.HasSuffix(name, ReceiptEnding) || strings.HasSuffix(name, reportEnding)
}
