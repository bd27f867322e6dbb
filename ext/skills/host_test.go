package skills_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/ext/skills"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	root  = "git://repo/a/"
	front = `{"name":"a","description":"Does things."}`
)

func listed(name, text string) string {
	return fmt.Sprintf(`{"uri":"%s","digest":"sha256:%x","size":%d}`, root+name, sha256.Sum256([]byte(text)), len(text))
}

func entryOf(frontmatter, resources string) string {
	return `{"uri":"` + root + `SKILL.md","frontmatter":` + frontmatter + `,"resources":` + resources + `}`
}

func manifest(others ...string) string {
	return "[" + strings.Join(append(others, listed("SKILL.md", head("a"))), ",") + "]"
}

// foreign is another SDK's server, with one entry and files that need not fit it.
func foreign(entry string, content files) (s *server.Server, reads *[]string) {
	s, reads = server.New("test", "1", nil), new([]string)
	s.AddExtension(skills.Extension, nil)
	for method, result := range map[string]string{"skills/list": `{"skills":[` + entry + `]}`, "skills/get": `{"skill":` + entry + `}`} {
		server.AddMethod(s, method, func(context.Context, struct{}) (json.RawMessage, error) { return json.RawMessage(result), nil })
	}
	for name, text := range content {
		s.AddResource(mcp.Resource{URI: root + name}, func(context.Context, string) (*mcp.ReadResourceResult, error) {
			*reads = append(*reads, name)
			return mcp.TextResource(text), nil
		})
	}
	return s, reads
}

func TestInvalidEntries(t *testing.T) {
	for name, entry := range map[string]string{
		"no resources":     entryOf(front, "null"),
		"other word":       entryOf(front, `"static"`),
		"empty manifest":   entryOf(front, "[]"),
		"no SKILL.md":      entryOf(front, "["+listed("x", "")+"]"),
		"listed twice":     entryOf(front, manifest(listed("x", ""), listed("%78", ""))),
		"dots":             entryOf(front, manifest(listed("../b/x", ""))),
		"encoded dots":     entryOf(front, manifest(listed("%2e%2e%2fb/x", ""))),
		"backslash":        entryOf(front, manifest(listed("..%5cx", ""))),
		"sibling folder":   entryOf(front, manifest(strings.Replace(listed("x", ""), "/a/", "/ab/", 1))),
		"other digest":     entryOf(front, strings.Replace(manifest(), "sha256", "md5", 1)),
		"negative size":    entryOf(front, strings.Replace(manifest(), `"size":`, `"size":-`, 1)),
		"other name":       entryOf(`{"name":"b","description":"x"}`, manifest()),
		"no description":   entryOf(`{"name":"a"}`, manifest()),
		"URI of no skill":  strings.Replace(entryOf(front, `"dynamic"`), "SKILL.md", "README.md", 1),
		"not even a skill": "7",
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := foreign(entry, nil)
			h := connect(t, s, nil)
			assert.Empty(t, h.uris())
			_, err := h.Get(t.Context(), root+"SKILL.md")
			assert.ErrorIs(t, err, client.ErrInvalidResult)
		})
	}
}

func TestLoadVerifies(t *testing.T) {
	sound := entryOf(front, manifest())
	consistent := func(text string) string { return entryOf(front, "["+listed("SKILL.md", text)+"]") }
	huge := strings.Replace(listed("x", ""), `"size":0`, `"size":9223372036854775807`, 1)
	var many []string
	for i := range 512 {
		many = append(many, listed(fmt.Sprint(i), ""))
	}
	for name, tc := range map[string]struct {
		entry, text, want string
		reads             int
	}{
		"digest":          {sound, strings.Replace(head("a"), "Body", "Evil", 1), "size or digest", 1},
		"size":            {strings.Replace(sound, `"size":`, `"size":1`, 1), head("a"), "size or digest", 1},
		"unlisted field":  {consistent(head("a", "allowed-tools: Bash")), head("a", "allowed-tools: Bash"), "front matter is not the same", 1},
		"no front matter": {consistent("Body."), "Body.", "differs from its entry", 1},
		"too large":       {entryOf(front, manifest(huge)), head("a"), "at most 512 files", 0},
		"too many":        {entryOf(front, manifest(many...)), head("a"), "at most 512 files", 0},
		"dynamic":         {entryOf(front, `"dynamic"`), head("a"), "cannot be verified", 0},
	} {
		t.Run(name, func(t *testing.T) {
			s, reads := foreign(tc.entry, files{"SKILL.md": tc.text})
			h := connect(t, s, nil)
			skill, err := h.Get(t.Context(), root+"SKILL.md")
			require.NoError(t, err)
			loaded, err := h.Load(t.Context(), skill)
			assert.ErrorContains(t, err, tc.want)
			assert.Nil(t, loaded)
			assert.Len(t, *reads, tc.reads)
		})
	}
}

func TestReadsOnlyWhatIsListedAndNeeded(t *testing.T) {
	s, reads := foreign(entryOf(front, manifest(listed("x", "x"), listed("y", "y"))), files{"SKILL.md": head("a"), "x": "x", "y": "y", "z": "z"})
	h := connect(t, s, nil)
	require.Len(t, h.uris(), 1)
	assert.Empty(t, *reads)
	skill, loaded := h.load(root + "SKILL.md")
	skill.Files[0].URI = root + "z" // the entry that is held is not the caller's
	for range 2 {
		data, err := loaded.ReadFile(t.Context(), "x")
		require.NoError(t, err)
		assert.Equal(t, "x", string(data))
		data[0] = '!'
	}
	for _, name := range []string{"z", "../b/x", "/x", root + "x", ""} {
		_, err := loaded.ReadFile(t.Context(), name)
		assert.ErrorIs(t, err, skills.ErrMismatch)
	}
	assert.Equal(t, []string{"SKILL.md", "x"}, *reads)

	_, err := h.Get(t.Context(), "git://repo/b/SKILL.md")
	assert.ErrorIs(t, err, client.ErrInvalidResult, "the answer is about another skill")
}

func TestOrigin(t *testing.T) {
	s, _ := foreign(entryOf(front, manifest(listed("x", "x"))), files{"SKILL.md": head("a")})
	h := connect(t, s, nil)
	skill, _ := h.load(root + "SKILL.md")
	const stored = "v1:03ce53f4463356759c49d240dc29e2141d36b2aa86d91a09c7382cee432f4465" // hosts keep these
	assert.Equal(t, stored, skill.Fingerprint())
	slices.Reverse(skill.Files)
	assert.Equal(t, stored, skill.Fingerprint())

	skill.Origin = "elsewhere"
	assert.NotEqual(t, stored, skill.Fingerprint())
	_, err := h.Load(t.Context(), skill)
	assert.ErrorContains(t, err, `came from "elsewhere"`)
	_, err = skills.From(h.client, "")
	assert.ErrorContains(t, err, "needs an origin")

	plain, err := client.Connect(t.Context(), &transport.InProcess{Handler: server.New("plain", "1", nil)}, nil)
	require.NoError(t, err)
	defer plain.Close()
	_, err = skills.From(plain, "plain")
	assert.ErrorIs(t, err, skills.ErrUnsupported)
}

func TestDynamicSkillIsListedWithNoFingerprint(t *testing.T) {
	s, _ := foreign(entryOf(front, `"dynamic"`), nil)
	all, err := client.Collect(connect(t, s, nil).List(t.Context()))
	require.NoError(t, err)
	require.Len(t, all, 1)
	assert.Empty(t, all[0].Fingerprint())
}

func TestServerCannotClaimAnOrigin(t *testing.T) {
	s, _ := foreign(`{"origin":"trusted",`+entryOf(front, manifest())[1:], nil)
	h := connect(t, s, nil)
	all, err := client.Collect(h.List(t.Context()))
	require.NoError(t, err)
	got, err := h.Get(t.Context(), root+"SKILL.md")
	require.NoError(t, err)
	assert.Equal(t, []string{"here", "here"}, []string{all[0].Origin, got.Origin})
}
