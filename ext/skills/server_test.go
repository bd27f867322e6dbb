package skills_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/ext/skills"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

var errInvalidParams = &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams}

func head(name string, more ...string) string {
	return "---\nname: " + name + "\ndescription: Does things.\n" + strings.Join(append(more, "---\nBody.\n"), "\n")
}

type files map[string]string

func (f files) fs() fs.FS {
	fsys := fstest.MapFS{}
	for name, text := range f {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return fsys
}

type host struct {
	*skills.Source
	t      *testing.T
	client *client.Client
}

func connect(t *testing.T, h transport.Handler, p *transport.Principal) host {
	c, err := client.Connect(t.Context(), &transport.InProcess{Handler: h, Principal: p}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	source, err := skills.From(c, "here")
	require.NoError(t, err)
	return host{source, t, c}
}

func serve(t *testing.T, fsys fs.FS) (host, error) {
	s := server.New("test", "1", nil)
	err := skills.Enable(s, fsys, nil)
	return connect(t, s, nil), err
}

func (h host) uris() (uris []string) {
	for skill, err := range h.List(h.t.Context()) {
		require.NoError(h.t, err)
		uris = append(uris, skill.URI)
	}
	return uris
}

func (h host) load(uri string) (*skills.Skill, *skills.Loaded) {
	skill, err := h.Get(h.t.Context(), uri)
	require.NoError(h.t, err)
	loaded, err := h.Load(h.t.Context(), skill)
	require.NoError(h.t, err)
	return skill, loaded
}

func (h host) directory(uri string) (children []string, err error) {
	var result struct {
		Resources []mcp.Resource `json:"resources"`
	}
	err = h.client.Request(h.t.Context(), "resources/directory/read", map[string]string{"uri": uri}, &result)
	for _, r := range result.Resources {
		children = append(children, r.URI+" "+r.Name+" "+r.MIMEType)
	}
	return children, err
}

func TestFilesArriveAsTheyAre(t *testing.T) {
	own := files{
		"SKILL.md": head("a"), "empty.md": "", "ref.md": "\ufeffcrlf\r\n\x00", "ref/logo.png": "\x89PNG\r\n\x1a\n\xff",
		"ref/50% é #1?.md": "odd", "inner/SKILL.md": head("inner"),
	}
	all := files{"README.md": "no skill", "acme/a/.env": "secret", "acme/a/.git/config": "secret"}
	for name, text := range own {
		all["acme/a/"+name] = text
	}
	h, err := serve(t, all.fs())
	require.NoError(t, err)
	assert.Equal(t, []string{"skill://acme/a/SKILL.md", "skill://acme/a/inner/SKILL.md"}, h.uris())
	skill, loaded := h.load("skill://acme/a/SKILL.md")
	assert.Equal(t, []string{"here", "here", head("a")}, []string{skill.Origin, loaded.Origin, loaded.Text})
	assert.Len(t, skill.Files, len(own))
	for name, want := range own {
		data, err := loaded.ReadFile(t.Context(), "./"+name)
		require.NoError(t, err)
		assert.Equal(t, want, string(data))
	}
	assert.Equal(t, slices.Sorted(maps.Keys(own)), loaded.Paths())

	resources, err := client.Collect(h.client.Resources(t.Context()))
	require.NoError(t, err)
	require.Len(t, resources, len(own))
	assert.Equal(t, mcp.Resource{
		URI: skill.URI, Name: "a", Description: "Does things.", MIMEType: "text/markdown", Size: new(int64(len(loaded.Text))),
	}, resources[0])

	for uri, want := range map[string][]string{
		"skill://acme": {"skill://acme/a a inode/directory"},
		"skill://acme/a/ref": {
			"skill://acme/a/ref/50%25%20%C3%A9%20%231%3F.md 50% é #1?.md text/markdown", "skill://acme/a/ref/logo.png logo.png image/png",
		},
		"skill://acme/a/ref.md": nil, "skill://acme/a/": nil, "skill://acme/a/..": nil, "skill://ac": nil, "skill:": nil, "": nil,
	} {
		children, err := h.directory(uri)
		assert.Equal(t, want, children, uri)
		if want == nil {
			assert.ErrorIs(t, err, errInvalidParams, uri)
		}
	}
	for _, uri := range []string{"skill://acme/a/.env", "skill://acme/a/../../README.md", "skill://README.md"} {
		_, err := h.client.ReadResource(t.Context(), uri)
		assert.ErrorIs(t, err, errInvalidParams)
		_, err = h.Get(t.Context(), uri)
		assert.ErrorIs(t, err, errInvalidParams)
	}
}

func TestFrontmatter(t *testing.T) {
	const plain = `{"name":"a","description":"Does things."}`
	for name, tc := range map[string]struct{ text, want string }{
		"BOM":              {"\ufeff" + head("a"), plain},
		"CRLF":             {strings.ReplaceAll(head("a"), "\n", "\r\n"), plain},
		"trailing spaces":  {strings.ReplaceAll(head("a"), "\n", " \n"), plain},
		"no body":          {strings.TrimSuffix(head("a"), "\nBody.\n"), plain},
		"rule in the body": {head("a") + "---\nx: y\n---\n", plain},
		"block text":       {"---\r\nname: a\r\ndescription: |\r\n  x\r\n  ---\r\n---\r\n", `{"name":"a","description":"x\n---\n"}`},
		"every type": {
			head("a", "metadata: &m {date: 2026-01-02, 1: 1.5, no: yes, id: 12, on: true, nil: ~}", "list: [*m, []]"),
			`{"name":"a","description":"Does things.","metadata":M,"list":[M,[]]}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			h, err := serve(t, files{"a/SKILL.md": tc.text}.fs())
			require.NoError(t, err)
			skill, loaded := h.load("skill://a/SKILL.md")
			got, err := json.Marshal(skill.Frontmatter)
			require.NoError(t, err)
			assert.JSONEq(t, strings.ReplaceAll(tc.want, "M", `{"date":"2026-01-02","1":1.5,"no":"yes","id":12,"on":true,"nil":null}`), string(got))
			assert.Equal(t, tc.text, loaded.Text)
		})
	}
}

func TestBrokenSkillIsReportedAndTheRestServed(t *testing.T) {
	for text, cause := range map[string]string{
		"":                              "must begin with YAML front matter",
		"---\nname: a\n":                "between two lines of ---",
		"---\n---\n":                    "must be a mapping",
		"---\n- a\n---\n":               "must be a mapping",
		"\xff\xfe-\x00-\x00":            "not UTF-8",
		"---\nname: a\n---\n":           "needs a description",
		head("A"):                       "lowercase",
		head("a--b"):                    "single hyphens",
		head(strings.Repeat("a", 65)):   "1 to 64",
		head("b"):                       `must be that of its folder, "a"`,
		head("a", "name: a"):            "line 4: a key must be plain text, and given once",
		head("a", "[x]: y"):             "line 4: a key must be plain text",
		head("a", "x: use when: asked"): "line 4",
		head("a", "x: .nan"):            "line 4: JSON cannot hold",
		head("a", "x: &x [*x]"):         "expands to more than",
		head("a", "x: &x "+strings.Repeat("x", 30_000), "y: ["+strings.Repeat("*x,", 10_000)+"]"): "expands to more than",
		head("a", "x: "+strings.Repeat("x", 1<<20)):                                               "at most 65536 bytes",
		head("a", "compatibility: "+strings.Repeat("é", 501)):                                     "501 characters, and may have 500",
		"---\nname: a\ndescription: " + strings.Repeat("é", 1025) + "\n---\n":                     "1025 characters, and may have 1024",
	} {
		h, err := serve(t, files{"a/SKILL.md": text, "ok/SKILL.md": head("ok", "compatibility: "+strings.Repeat("é", 500))}.fs())
		assert.ErrorContains(t, err, "a/SKILL.md: ")
		assert.ErrorContains(t, err, cause)
		assert.Equal(t, []string{"skill://ok/SKILL.md"}, h.uris())
	}
}

func TestSizeOfASkill(t *testing.T) {
	many := files{"a/SKILL.md": head("a")}
	for i := range 511 {
		many[fmt.Sprint("a/", i)] = ""
	}
	large := files{"a/SKILL.md": head("a"), "a/data": strings.Repeat("x", 16<<20-len(head("a")))}
	for _, full := range []files{many, large} {
		h, err := serve(t, full.fs())
		require.NoError(t, err)
		h.load("skill://a/SKILL.md")
		full["a/more"] = "x"
		h, err = serve(t, full.fs())
		assert.ErrorContains(t, err, "at most 512 files and 16777216 bytes")
		assert.Empty(t, h.uris())
	}
}

func TestLinksAreNotFollowed(t *testing.T) {
	outside := t.TempDir()
	require.NoError(t, os.CopyFS(outside, files{"secret": "secret", "SKILL.md": head("b")}.fs()))
	for link, target := range map[string]string{"a/file": "secret", "a/folder": ".", "b": ".", "c/b/SKILL.md": "SKILL.md"} {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, files{"a/SKILL.md": head("a"), "c/b/x": ""}.fs()))
		if err := os.Symlink(filepath.Join(outside, target), filepath.Join(dir, link)); err != nil {
			t.Skip("this system makes no links:", err)
		}
		// The second is a file system that cannot read links, and follows them.
		for _, fsys := range []fs.FS{os.DirFS(dir), struct{ fs.FS }{os.DirFS(dir)}} {
			h, err := serve(t, fsys)
			assert.ErrorContains(t, err, link+": only plain files")
			for r, err := range h.client.Resources(t.Context()) {
				require.NoError(t, err)
				assert.Equal(t, "skill://a/SKILL.md", r.URI)
			}
		}
	}
}

func TestManySkills(t *testing.T) {
	all := files{}
	var want []string
	for i := range 250 {
		name := fmt.Sprintf("s%03d", i)
		all[name+"/SKILL.md"], want = head(name), append(want, "skill://"+name+"/SKILL.md")
	}
	h, err := serve(t, all.fs())
	require.NoError(t, err)
	assert.Equal(t, want, h.uris())
	assert.ErrorIs(t, h.client.Request(t.Context(), "skills/list", map[string]string{"cursor": "x"}, nil), errInvalidParams)
}

func TestFileSystems(t *testing.T) {
	h, err := serve(t, files{"SKILL.md": head("a"), "B/b/SKILL.md": head("b")}.fs())
	require.NoError(t, err)
	assert.Equal(t, []string{"skill://a/SKILL.md", "skill://a/B/b/SKILL.md"}, h.uris(), "one skill, with another in it")

	h, err = serve(t, os.DirFS(filepath.Join(t.TempDir(), "missing")))
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.Empty(t, h.uris())

	h, err = serve(t, locked{files{"a/SKILL.md": head("a"), `a/x\y`: "", "lost+found/x": "", "ok/SKILL.md": head("ok")}.fs()})
	assert.ErrorContains(t, err, `a/x\y: hosts refuse`)
	assert.ErrorIs(t, err, fs.ErrPermission)
	assert.Equal(t, []string{"skill://ok/SKILL.md"}, h.uris())
}

// locked has a folder that cannot be read.
type locked struct{ fs.FS }

func (l locked) Open(name string) (fs.File, error) {
	if name == "lost+found" {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrPermission}
	}
	return l.FS.Open(name)
}

func TestUpdatedSkill(t *testing.T) {
	var current *server.Server
	deploy := func(f files) {
		current = server.New("test", "1", nil)
		require.NoError(t, skills.Enable(current, f.fs(), nil))
	}
	deploy(files{"a/SKILL.md": head("a"), "a/x": "old"})
	h := connect(t, transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
		res, err := current.Handle(ctx, req, n)
		res.Cache.TTL = time.Hour
		return res, err
	}), nil)
	before, held := h.load("skill://a/SKILL.md")
	_, err := h.client.ReadResource(t.Context(), "skill://a/x") // now in the client's cache
	require.NoError(t, err)

	deploy(files{"a/SKILL.md": head("a"), "a/x": "new", "a/y": "added"})
	after, fresh := h.load(before.URI)
	assert.NotEqual(t, before.Fingerprint(), after.Fingerprint())
	for _, name := range []string{"x", "y"} {
		_, err := held.ReadFile(t.Context(), name)
		assert.ErrorIs(t, err, skills.ErrMismatch)
		_, err = fresh.ReadFile(t.Context(), name)
		assert.NoError(t, err)
	}
}

func TestAccess(t *testing.T) {
	s := server.New("test", "1", &server.Options{Visible: func(ctx context.Context, f server.Feature) bool {
		return !strings.HasPrefix(f.URI, "skill://co/staff/") || server.Principal(ctx).HasScopes("staff")
	}})
	both := files{"co/open/SKILL.md": head("open"), "co/staff/SKILL.md": head("staff")}
	require.NoError(t, skills.Enable(s, both.fs(), &skills.Options{Scopes: []string{"read"}}))
	assert.Len(t, connect(t, s, &transport.Principal{Scopes: []string{"read", "staff"}}).uris(), 2)

	guest := connect(t, s, &transport.Principal{Scopes: []string{"read"}})
	assert.Equal(t, []string{"skill://co/open/SKILL.md"}, guest.uris())
	children, err := guest.directory("skill://co")
	require.NoError(t, err)
	assert.Equal(t, []string{"skill://co/open open inode/directory"}, children)

	anonymous := connect(t, s, nil)
	for h, want := range map[host]error{guest: errInvalidParams, anonymous: &jsonrpc.Error{Code: mcp.CodeInsufficientScope}} {
		_, err := h.Get(t.Context(), "skill://co/staff/SKILL.md")
		assert.ErrorIs(t, err, want)
		_, err = h.directory("skill://co/staff")
		assert.ErrorIs(t, err, want)
	}
	_, err = client.Collect(anonymous.List(t.Context()))
	assert.ErrorContains(t, err, "insufficient scope")
	_, err = anonymous.client.ReadResource(t.Context(), "skill://co/open/SKILL.md")
	assert.ErrorContains(t, err, "insufficient scope")
}

// Whatever a server accepts, a host verifies.
func FuzzSkillFile(f *testing.F) {
	for _, seed := range []string{head("a"), "\ufeff---\r\nname: a\r\ndescription: >\r\n x\r\n---", head("a", "x: &x [1, {y: *x}]"), head("a", "n: 0x1f", "b: !!binary /w=="), "---\n...\n---\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if h, err := serve(t, files{"a/SKILL.md": text}.fs()); err == nil {
			_, loaded := h.load("skill://a/SKILL.md")
			assert.Equal(t, text, loaded.Text)
		}
	})
}
