package setting

import (
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestEachInterfaceSpellsSettingsButNotUsersText(t *testing.T) {
	defer Use(InGo)
	for want, spelling := range map[string]Spelling{
		`{batch}--seed: lower --batch, or pass --on-error skip, --tail pad, --cache DIR or --segments`:                              AsFlag,
		`{batch}--seed: lower Options.BatchSize, or pass Options.SkipBad, Options.Tail "pad", Options.CacheDir or Options.Segments`: InGo,
		`{batch}--seed: lower batch_size, or pass on_error="skip", tail="pad", cache or --segments`:                                 InPython([]string{"batch_size", "on_error", "tail", "cache"}),
	} {
		Use(spelling)
		check.Equal(t, Sprintf("%s: lower {batch}, or pass {on-error skip}, {tail pad}, {cache DIR} or {segments}", "{batch}--seed"), want)
	}
}
