package catalog

import "strings"

const stagedEnding = ".new"

// StagedName is the hidden name that a shard has while an overwrite replaces the one under its usual name.
func StagedName(shard string) string { return "." + shard + stagedEnding }

// IsStaged reports whether a name is a staged one.
func IsStaged(name string) bool {
	return len(name) > len(StagedName("")) && name[0] == '.' && strings.HasSuffix(name, stagedEnding)
}

// UsualName undoes StagedName, and leaves other names as they are.
func UsualName(name string) string {
	if IsStaged(name) {
		return name[1 : len(name)-len(stagedEnding)]
	}
	return name
}

// IsStaged reports whether a manifest's shards are yet to get their usual names. A nil one's are not.
func (m *Manifest) IsStaged() bool {
	return m != nil && len(m.Shards) > 0 && IsStaged(m.Shards[0].Name)
}
