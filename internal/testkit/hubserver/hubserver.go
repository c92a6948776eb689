// Package hubserver is a mock of the Hugging Face Hub and its CDN on loopback, for tests and benchmarks. A test holds it
// against the Hub's own client.
package hubserver

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
)

// The tokens that the mock knows. Only the first may read gated and private datasets.
const (
	Token         = "hf_member"
	StrangerToken = "hf_stranger"
)

// Access says who may read a dataset.
type Access int

// The kinds of Access. Anybody may list a gated dataset.
const (
	Public Access = iota
	Gated
	Private
)

// Server is a running mock.
type Server struct {
	// Hub and CDN are the links to the two hosts. Hub.URL is what HF_ENDPOINT takes.
	Hub, CDN *faultproxy.Proxy
	// Resolves and APICalls count the two kinds of request that the Hub limits. Refused counts those that met the limit.
	Resolves, APICalls, Refused atomic.Int64
	// LeakedTokens counts the requests to the CDN that had a token.
	LeakedTokens atomic.Int64
	// Rotated, once it is set, is the only token that counts as Token.
	Rotated atomic.Pointer[string]
	// PageSize is the number of entries on a page of a listing.
	PageSize int

	dir          string
	servers      []*httptest.Server
	signingKey   atomic.Int64
	limitedUntil atomic.Int64

	mu       sync.Mutex
	datasets map[string]*dataset
}

type dataset struct {
	access    Access
	revisions map[string]*commit // by name and by ID
}

type commit struct {
	id      string
	entries []entry
}

type entry struct {
	Type string `json:"type"`
	OID  string `json:"oid"`
	Size int64  `json:"size"`
	Path string `json:"path"`
	LFS  *lfs   `json:"lfs,omitempty"`

	digest string
}

type lfs struct {
	OID         string `json:"oid"`
	Size        int64  `json:"size"`
	PointerSize int    `json:"pointerSize"`
}

// Start starts a mock that keeps its files in dir.
func Start(dir string, link faultproxy.Link) *Server {
	s := &Server{dir: dir, PageSize: 1000, datasets: map[string]*dataset{}}
	hub := http.NewServeMux()
	hub.HandleFunc("GET /api/datasets/{namespace}/{name}", s.api(describe))
	hub.HandleFunc("GET /api/datasets/{namespace}/{name}/revision/{revision}", s.api(describe))
	hub.HandleFunc("GET /api/datasets/{namespace}/{name}/tree/{revision}", s.api(s.list))
	hub.HandleFunc("GET /api/datasets/{namespace}/{name}/tree/{revision}/{path...}", s.api(s.list))
	hub.HandleFunc("GET /datasets/{namespace}/{name}/resolve/{revision}/{path...}", s.file(s.resolve))
	hub.HandleFunc("GET /api/resolve-cache/datasets/{namespace}/{name}/{revision}/{path...}", s.file(func(w http.ResponseWriter, r *http.Request, _ *commit, e entry) {
		w.Header().Set("ETag", strconv.Quote(e.OID))
		s.send(w, r, e.digest)
	}))
	s.servers = []*httptest.Server{httptest.NewServer(hub), httptest.NewServer(http.HandlerFunc(s.serveSigned))}
	s.Hub, s.CDN = faultproxy.Start(s.servers[0].URL, link), faultproxy.Start(s.servers[1].URL, link)
	return s
}

// Close stops the mock.
func (s *Server) Close() {
	s.Hub.Close()
	s.CDN.Close()
	for _, server := range s.servers {
		server.Close()
	}
}

// Push makes a commit of the files under a folder, and points a revision of NAMESPACE/NAME at it. It returns the commit's ID.
// The files are linked and not copied, so they may be replaced afterwards, but not written to.
func (s *Server) Push(name, revision, folder string) (string, error) {
	pushed := &commit{}
	err := fs.WalkDir(os.DirFS(folder), ".", func(file string, found fs.DirEntry, err error) error {
		if err != nil || file == "." {
			return err
		}
		added := entry{Type: "directory", Path: file, OID: gitID(file)}
		if !found.IsDir() {
			added, err = s.keep(filepath.Join(folder, file), file)
		}
		pushed.entries = append(pushed.entries, added)
		return err
	})
	listed, _ := json.Marshal(pushed.entries) // plain values
	pushed.id = gitID(string(listed))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.datasets[name] == nil {
		s.datasets[name] = &dataset{revisions: map[string]*commit{}}
	}
	s.datasets[name].revisions[revision], s.datasets[name].revisions[pushed.id] = pushed, pushed
	return pushed.id, err
}

func gitID(content string) string { return fmt.Sprintf("%.20x", sha256.Sum256([]byte(content))) }

// keep stores a file under its digest. Text is kept in Git, and all else in LFS.
func (s *Server) keep(file, name string) (entry, error) {
	content, err := os.Open(file)
	if err != nil {
		return entry{}, err
	}
	defer content.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, content)
	if err != nil {
		return entry{}, err
	}
	e := entry{Type: "file", Path: name, Size: size, digest: fmt.Sprintf("%x", hash.Sum(nil))}
	e.OID = gitID(e.digest)
	if size > 0 && !slices.Contains([]string{".json", ".md", ".txt", ".gitattributes"}, path.Ext(name)) {
		e.LFS = &lfs{e.digest, size, 130}
	}
	if err := os.Link(file, filepath.Join(s.dir, e.digest)); err != nil && !os.IsExist(err) {
		return entry{}, err
	}
	return e, nil
}

// Restrict changes who may read a dataset.
func (s *Server) Restrict(name string, access Access) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.datasets[name].access = access
}

// Expire ends the validity of all addresses that have been signed so far.
func (s *Server) Expire() { s.signingKey.Add(1) }

// Limit answers 429 for a time.
func (s *Server) Limit(pause time.Duration) { s.limitedUntil.Store(time.Now().Add(pause).UnixNano()) }

func refuse(w http.ResponseWriter, status int, code, message string) {
	if code != "" {
		w.Header().Set("X-Error-Code", code)
	}
	w.Header().Set("X-Error-Message", message)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": message})
}

// admit returns the commit that a request names, or nil once it has refused it.
func (s *Server) admit(w http.ResponseWriter, r *http.Request, kind string) *commit {
	s.mu.Lock()
	defer s.mu.Unlock()
	d, token := s.datasets[r.PathValue("namespace")+"/"+r.PathValue("name")], strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	member := *cmp.Or(s.Rotated.Load(), new(Token))
	statusFor := func(known int) int {
		if token == "" {
			return http.StatusUnauthorized
		}
		return known
	}
	revision := cmp.Or(r.PathValue("revision"), "main")
	w.Header().Set("RateLimit", fmt.Sprintf(`%q;r=999;t=300`, kind))
	switch pause := time.Until(time.Unix(0, s.limitedUntil.Load())); {
	case pause > 0:
		s.Refused.Add(1)
		w.Header().Set("RateLimit", fmt.Sprintf(`%q;r=0;t=%d`, kind, pause/time.Second+1))
		refuse(w, http.StatusTooManyRequests, "", "Too many requests")
	case token != "" && token != member && token != StrangerToken:
		refuse(w, http.StatusUnauthorized, "", "Invalid credentials in Authorization header")
	case d == nil || (d.access == Private && token != member):
		refuse(w, statusFor(http.StatusNotFound), "RepoNotFound", "Repository not found")
	case d.access == Gated && token != member && kind != "api":
		refuse(w, statusFor(http.StatusForbidden), "GatedRepo", "Access to this dataset is restricted")
	case d.revisions[revision] == nil:
		refuse(w, http.StatusNotFound, "RevisionNotFound", "Invalid rev id")
	default:
		return d.revisions[revision]
	}
	return nil
}

func (s *Server) api(handle func(http.ResponseWriter, *http.Request, *commit)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.APICalls.Add(1)
		if c := s.admit(w, r, "api"); c != nil {
			handle(w, r, c)
		}
	}
}

func describe(w http.ResponseWriter, r *http.Request, c *commit) {
	_ = json.NewEncoder(w).Encode(map[string]string{"id": r.PathValue("namespace") + "/" + r.PathValue("name"), "sha": c.id})
}

func (s *Server) list(w http.ResponseWriter, r *http.Request, c *commit) {
	query, prefix := r.URL.Query(), strings.TrimPrefix(r.PathValue("path")+"/", "/")
	entries := []entry{}
	for _, e := range c.entries {
		if rest, isUnder := strings.CutPrefix(e.Path, prefix); isUnder && (strings.EqualFold(query.Get("recursive"), "true") || !strings.Contains(rest, "/")) {
			entries = append(entries, e)
		}
	}
	if len(entries) == 0 && prefix != "" {
		refuse(w, http.StatusNotFound, "EntryNotFound", "No such folder")
		return
	}
	first, _ := strconv.Atoi(query.Get("cursor"))
	end := min(first+s.PageSize, len(entries))
	if end < len(entries) {
		query.Set("cursor", strconv.Itoa(end))
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?%s>; rel="next"`, s.Hub.URL, r.URL.EscapedPath(), query.Encode()))
	}
	_ = json.NewEncoder(w).Encode(entries[first:end])
}

func (s *Server) file(handle func(http.ResponseWriter, *http.Request, *commit, entry)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.Resolves.Add(1)
		c := s.admit(w, r, "resolvers")
		if c == nil {
			return
		}
		w.Header().Set("X-Repo-Commit", c.id)
		if i := slices.IndexFunc(c.entries, func(e entry) bool { return e.Type == "file" && e.Path == r.PathValue("path") }); i >= 0 {
			handle(w, r, c, c.entries[i])
		} else {
			refuse(w, http.StatusNotFound, "EntryNotFound", "Entry not found")
		}
	}
}

func (s *Server) resolve(w http.ResponseWriter, r *http.Request, c *commit, e entry) {
	if e.LFS == nil {
		cached := url.URL{Path: path.Join("/api/resolve-cache/datasets", r.PathValue("namespace"), r.PathValue("name"), c.id, e.Path)}
		w.Header().Set("Location", cached.String())
		w.WriteHeader(http.StatusTemporaryRedirect)
		return
	}
	w.Header().Set("X-Linked-Etag", strconv.Quote(e.digest))
	w.Header().Set("X-Linked-Size", strconv.FormatInt(e.Size, 10))
	// The file's ending stays, since the fault proxy tells shards by it.
	signed := url.Values{"Signature": {s.signature()}, "Range": {r.Header.Get("Range")}}
	w.Header().Set("Location", s.CDN.URL+"/"+e.digest+url.PathEscape(path.Ext(e.Path))+"?"+signed.Encode())
	w.WriteHeader(http.StatusFound)
}

func (s *Server) signature() string { return fmt.Sprint("secret", s.signingKey.Load()) }

// serveSigned is the CDN. An address that was signed for a range serves only that.
func (s *Server) serveSigned(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "" {
		s.LeakedTokens.Add(1)
	}
	query := r.URL.Query()
	if query.Get("Signature") != s.signature() || (query.Get("Range") != "" && query.Get("Range") != r.Header.Get("Range")) {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	digest, _, _ := strings.Cut(path.Base(r.URL.Path), ".")
	w.Header().Set("ETag", strconv.Quote("cdn-"+digest))
	s.send(w, r, digest)
}

func (s *Server) send(w http.ResponseWriter, r *http.Request, digest string) {
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeFile(w, r, filepath.Join(s.dir, digest))
}
