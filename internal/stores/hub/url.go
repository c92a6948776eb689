package hub

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strings"
	"sync"
)

// hubURL captures the dataset's name, the revision and the path. As in the Hub's own client, the revisions of pull
// requests and conversions may be typed with their slashes, and others have %2F for theirs.
var hubURL = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?s)^hf://datasets/(\w[\w.-]*/\w[\w.-]*)(?:@(refs/pr/\d+|refs/convert/[\w.-]+|[^/*]+))?(?:/(.*))?$`)
})

var errURL = errors.New("a source on the Hub is hf://datasets/NAMESPACE/NAME/PATH, with @REVISION after NAME for another than main")

// Split cuts a location into the URL of a dataset at a revision, and the path within it.
func Split(location string, _ bool) (root, name string, err error) {
	match := hubURL().FindStringSubmatch(location)
	if match == nil {
		return "", "", errURL
	}
	return strings.TrimSuffix(strings.TrimSuffix(location, match[3]), "/"), strings.Trim(match[3], "/"), nil
}

// WithoutRevision returns a location on the Hub as it would be typed for main. It leaves any other as it is.
func WithoutRevision(location string) string {
	if !strings.HasPrefix(location, "hf://") {
		return location
	}
	return hubURL().ReplaceAllString(location, "hf://datasets/$1/$3")
}

func parseRoot(root string) (name, revision string, err error) {
	match := hubURL().FindStringSubmatch(root)
	if match == nil || match[3] != "" {
		return "", "", errURL
	}
	if revision, err = url.PathUnescape(cmp.Or(match[2], "main")); err != nil {
		return "", "", errURL
	}
	return match[1], revision, nil
}
