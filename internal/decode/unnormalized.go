package decode

import (
	"cmp"
	"slices"
	"strings"
)

// Unnormalized drops normalize and erase from a list of steps. What is left gives the pictures as bytes.
func Unnormalized(steps string) string {
	kept := slices.DeleteFunc(strings.Split(steps, ","), func(step string) bool {
		step = strings.TrimSpace(step)
		return strings.HasPrefix(step, "normalize") || strings.HasPrefix(step, "erase")
	})
	return cmp.Or(strings.Join(kept, ","), "decode")
}
