package skills

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"mime"
	"net/http"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/towpath-mcp/towpath/mcp"
)

// An entry is a skill as a server publishes it.
type entry struct {
	URI         string      `json:"uri"`
	Frontmatter Frontmatter `json:"frontmatter"`
	Files       []File      `json:"resources"`

	contents [][]byte // of each of Files
}

// walk visits what is under dir, but for names that begin with a dot: .git and
// .env are not meant for clients. It follows no link.
func walk(fsys fs.FS, dir string, visit func(name string, d fs.DirEntry) error) error {
	return fs.WalkDir(fsys, dir, func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == dir || !strings.HasPrefix(d.Name(), "."):
			return visit(name, d)
		case d.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

// readSkills returns the sound skills in fsys, and an error for each broken one.
func readSkills(fsys fs.FS) (entries []*entry, broken []error, err error) {
	var top string // the name of a skill that is all of fsys
	if data, err := readFile(fsys, mainFile, maxBytes); err == nil {
		if fields, _ := parseFrontmatter(data); namePattern.MatchString(fields.Name()) { // or the walk reports it
			top = fields.Name()
		}
	}
	err = walk(fsys, ".", func(name string, d fs.DirEntry) error {
		if d.Name() == mainFile && !d.IsDir() {
			if !d.Type().IsRegular() {
				broken = append(broken, fmt.Errorf("%s: %w", name, errLink))
			} else if e, err := readSkill(fsys, path.Dir(name), top); err != nil {
				broken = append(broken, err)
			} else {
				entries = append(entries, e)
			}
		} else if d.Type()&fs.ModeSymlink != 0 {
			if _, err := fs.Stat(fsys, path.Join(name, mainFile)); err == nil { // or it would be missed in silence
				broken = append(broken, fmt.Errorf("%s: %w", name, errLink))
			}
		}
		return nil
	})
	return entries, broken, err
}

var errLink = errors.New("only plain files and folders are served, since a link may lead outside the skill; put a copy in its place")

func readSkill(fsys fs.FS, dir, top string) (*entry, error) {
	e, main := new(entry), path.Join(dir, mainFile)
	data, err := readFile(fsys, main, maxBytes)
	if err == nil {
		e.Frontmatter, err = parseFrontmatter(data)
	}
	err = cmp.Or(err, e.Frontmatter.check(path.Base(path.Join(top, dir))),
		e.Frontmatter.checkLength("description", 1024), e.Frontmatter.checkLength("compatibility", 500))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", main, err)
	}
	e.URI = "skill://" + escape(path.Join(top, main))
	room := int64(maxBytes)
	return e, walk(fsys, dir, func(name string, d fs.DirEntry) (err error) {
		if d.IsDir() {
			return nil
		}
		content := data // as it was checked, even if the file has changed since
		if !d.Type().IsRegular() {
			err = errLink
		} else if name != main {
			content, err = readFile(fsys, name, room)
		}
		if room -= int64(len(content)); room < 0 || len(e.Files) == maxFiles {
			err = errTooLarge
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		e.Files = append(e.Files, describe("skill://"+escape(path.Join(top, name)), content))
		e.contents = append(e.contents, content)
		return nil
	})
}

func (f Frontmatter) checkLength(field string, limit int) error {
	if n := utf8.RuneCountInString(f.text(field)); n > limit {
		return fmt.Errorf("the %s has %d characters, and may have %d", field, n, limit)
	}
	return nil
}

func readFile(fsys fs.FS, name string, limit int64) ([]byte, error) {
	info, err := fs.Stat(fsys, name)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errLink
	case info.Size() > limit:
		return nil, errTooLarge
	}
	return fs.ReadFile(fsys, name)
}

func escape(name string) string { return (&url.URL{Path: name}).EscapedPath() }

// baseName returns the last segment of a URI, as a file's name.
func baseName(uri string) string {
	name, _ := url.PathUnescape(path.Base(uri))
	return cmp.Or(name, path.Base(uri))
}

// A file is a resource with its content.
type file struct {
	mcp.Resource
	content *mcp.ReadResourceResult
}

func newFile(f File, data []byte) *file {
	out := &file{Resource: mcp.Resource{URI: f.URI, Name: baseName(f.URI), Size: &f.Size, MIMEType: "text/markdown"}}
	if ext := strings.ToLower(path.Ext(out.Name)); ext != ".md" {
		out.MIMEType = cmp.Or(mime.TypeByExtension(ext), http.DetectContentType(data))
	}
	if out.content = mcp.BlobResource(data); utf8.Valid(data) {
		out.content = mcp.TextResource(string(data))
	}
	return out
}
