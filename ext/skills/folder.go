package skills

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/towpath-mcp/towpath/mcp"
)

var errLink = errors.New("only plain files and folders are served, since a link may lead outside the skill; put a copy in its place")

// walk is [fs.WalkDir] without the names that begin with a dot: .git and .env
// are not meant for clients. It follows no link.
func walk(fsys fs.FS, dir string, visit fs.WalkDirFunc) error {
	return fs.WalkDir(fsys, dir, func(name string, d fs.DirEntry, err error) error {
		if name == dir || !strings.HasPrefix(d.Name(), ".") {
			return visit(name, d, err)
		} else if d.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
}

// load serves the sound skills in fsys, and returns an error for each broken one.
func (c *catalog) load(fsys fs.FS) error {
	var broken []error
	var top string                                                         // the name of a skill that is all of fsys
	_ = walk(fsys, ".", func(dir string, d fs.DirEntry, err error) error { // nothing stops it
		if err != nil || d.Type().IsRegular() {
			broken = append(broken, err)
		} else if _, err := fs.Lstat(fsys, path.Join(dir, mainFile)); err == nil && !d.IsDir() {
			broken = append(broken, fmt.Errorf("%s: %w", dir, errLink))
		} else if err == nil {
			broken = append(broken, c.loadSkill(fsys, dir, &top))
		}
		return nil
	})
	return errors.Join(broken...)
}

func (c *catalog) loadSkill(fsys fs.FS, dir string, top *string) error {
	contents, err := readFolder(fsys, dir)
	if err != nil {
		return err
	}
	main := path.Join(dir, mainFile)
	fields, err := parseFrontmatter(contents[main])
	if err == nil && dir == "." && namePattern.MatchString(fields.Name()) {
		*top = fields.Name()
	}
	if err = cmp.Or(err, fields.check(path.Base(path.Join(*top, dir))),
		fields.checkLength("description", 1024), fields.checkLength("compatibility", 500)); err != nil {
		return fmt.Errorf("%s: %w", main, err)
	}
	skill := &Skill{Frontmatter: fields}
	for _, name := range slices.Sorted(maps.Keys(contents)) {
		r := mcp.Resource{URI: "skill://" + (&url.URL{Path: path.Join(*top, name)}).EscapedPath(), Name: path.Base(name)}
		if name == main {
			skill.URI, r.Name, r.Description = r.URI, fields.Name(), fields.Description()
		}
		skill.Files = append(skill.Files, describe(r.URI, contents[name]))
		c.addFile(r, contents[name]) // in place of the enclosing skill's, if this one is nested
	}
	c.skills = append(c.skills, skill)
	return nil
}

// readFolder returns the files of one skill, by their paths in fsys.
func readFolder(fsys fs.FS, dir string) (map[string][]byte, error) {
	contents, room := map[string][]byte{}, int64(maxBytes)
	return contents, walk(fsys, dir, func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		switch info, err := d.Info(); {
		case err != nil:
			return err
		case !d.Type().IsRegular():
			return fmt.Errorf("%s: %w", name, errLink)
		case !isLocal(name):
			return fmt.Errorf("%s: hosts refuse a path with a backslash, or one that is not UTF-8", name)
		case info.Size() > room || len(contents) == maxFiles:
			return fmt.Errorf("%s: %w", name, errTooLarge)
		}
		contents[name], err = fs.ReadFile(fsys, name)
		room -= int64(len(contents[name]))
		return err
	})
}
