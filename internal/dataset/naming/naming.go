// Package naming turns the names of people's files into keys and fields.
package naming

import (
	"path"
	"strings"
)

// KeyOf replaces the dots in a stem's last part, as webdataset would take what follows the first for the field.
func KeyOf(stem string) string {
	if folder, base := path.Split(stem); strings.Contains(base, ".") {
		return folder + strings.ReplaceAll(base, ".", "_")
	}
	return stem
}

// FieldName is the field that an ending becomes.
func FieldName(ending string) string {
	ending = strings.ToLower(ending)
	if ending == "jpeg" || strings.HasSuffix(ending, ".jpeg") {
		return strings.TrimSuffix(ending, "eg") + "g"
	}
	return ending
}

// CutLast splits a path at the last dot of its last part. ending is empty where there is none.
func CutLast(name string) (stem, ending string) {
	extension := path.Ext(name)
	return name[:len(name)-len(extension)], strings.TrimPrefix(extension, ".")
}

// MemberPath is where an archive's member would be extracted.
func MemberPath(name string) string { return path.Clean("/" + name)[1:] }
