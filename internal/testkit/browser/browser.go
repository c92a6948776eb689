// Package browser opens pages in a real Chromium.
package browser

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

// Seen is what a page became.
type Seen struct {
	Title string
	// Texts has the text of the elements that each selector matches.
	Texts map[string][]string
	// Pictures has the size that each picture decoded to.
	Pictures [][2]int
	// Sounds has the seconds that the browser found in each player's file, or 0.
	Sounds []float64
	// Active lists the elements and attributes that could run or fetch something.
	Active []string
	// Overflows says that the page is wider than the window.
	Overflows bool
}

const probe = `<script id="probe">addEventListener("load", () => {
  const all = selector => [...document.querySelectorAll(selector)].filter(element => element.id != "probe");
  const seen = {
    Title: document.title,
    Texts: Object.fromEntries(selectors.map(selector => [selector, all(selector).map(element => element.textContent)])),
    Pictures: all("img").map(picture => [picture.naturalWidth, picture.naturalHeight]),
    Sounds: all("audio").map(player => player.duration || 0),
    Active: [
      ...all("script, iframe, object, embed, link, a, form, base, body style, img:not([src^='data:image/']), audio:not([src^='data:audio/'])").map(element => element.tagName),
      ...all("*").flatMap(element => element.getAttributeNames()).filter(name => name.startsWith("on")),
    ],
    Overflows: document.documentElement.scrollWidth > innerWidth,
  };
  document.documentElement.textContent = "seen:" + btoa(unescape(encodeURIComponent(JSON.stringify(seen))));
});`

var (
	policy = regexp.MustCompile(`<meta http-equiv="Content-Security-Policy" content="default-src 'none';[^>]*>`)
	answer = regexp.MustCompile(`seen:([A-Za-z0-9+/=]+)`)
)

// Open loads a page, and fails the test if it has anything active or too wide. The page's security policy gives way to
// the script that looks at it, so that its escaping alone is what is tested.
func Open(t testing.TB, path string, selectors ...string) (seen Seen) {
	t.Helper()
	if _, err := exec.LookPath("chromium"); err != nil {
		check.Missing(t, "chromium")
	}
	page, err := os.ReadFile(path)
	check.NoError(t, err)
	check.True(t, policy.Match(page), "the page has no security policy")
	list, err := json.Marshal(selectors)
	check.NoError(t, err)
	scratch := t.TempDir()
	probed := filepath.Join(scratch, "page.html")
	check.NoError(t, os.WriteFile(probed, policy.ReplaceAllLiteral(page, []byte(probe+"const selectors = "+string(list)+"</script>")), 0o666))

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=" + filepath.Join(scratch, "profile"), "--window-size=700,900", "--dump-dom", "file://" + probed,
	}
	if os.Geteuid() == 0 { // it does not start otherwise
		args = append(args, "--no-sandbox")
	}
	output, err := exec.CommandContext(t.Context(), "chromium", args...).CombinedOutput()
	match := answer.FindSubmatch(output)
	check.True(t, err == nil && match != nil, "chromium: %v: %.2000s", err, output)
	text, err := base64.StdEncoding.DecodeString(string(match[1]))
	check.NoError(t, err)
	check.NoError(t, json.Unmarshal(text, &seen))
	check.True(t, len(seen.Active) == 0 && !seen.Overflows, "active parts: %v; wider than the window: %v", seen.Active, seen.Overflows)
	return seen
}
