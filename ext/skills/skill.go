// Package skills is the skills extension: a server publishes Agent Skills,
// folders of instructions for a model, as resources with a manifest.
//
// A server calls [Enable] and [Catalog.Load]. A host calls [From], and gets
// content only after it was verified against the skill's entry.
package skills

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
)

// Extension is the extension's identifier.
const Extension = "io.modelcontextprotocol/skills"

const (
	methodList      = "skills/list"
	methodGet       = "skills/get"
	methodDirectory = "resources/directory/read"

	mainFile      = "SKILL.md"
	directoryType = "inode/directory"

	// What the spec has every host accept of one skill.
	maxFiles = 512
	maxBytes = 16 << 20
)

var errTooLarge = fmt.Errorf("a skill may have at most %d files and %d bytes", maxFiles, maxBytes)

// A File is one file in a skill's manifest.
type File struct {
	URI    string `json:"uri"`
	Digest string `json:"digest"` // "sha256:" and 64 hexadecimal digits
	Size   int64  `json:"size"`
}

func describe(uri string, data []byte) File {
	return File{uri, fmt.Sprintf("sha256:%x", sha256.Sum256(data)), int64(len(data))}
}

// Frontmatter is the YAML at the head of a SKILL.md. It is the author's word: a
// host must not act on a field such as allowed-tools without the user's approval.
type Frontmatter map[string]any

// Name returns the skill's name, which is a label and need not be unique.
func (f Frontmatter) Name() string { return f.text("name") }

// Description says what the skill does, and when to use it.
func (f Frontmatter) Description() string { return f.text("description") }

func (f Frontmatter) text(field string) string {
	text, _ := f[field].(string)
	return text
}

var namePattern = regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`)

// check holds f to what both sides rely on.
func (f Frontmatter) check(folder string) error {
	switch name := f.Name(); {
	case len(name) > 64 || !namePattern.MatchString(name):
		return fmt.Errorf("the name %.100q must be text of 1 to 64 lowercase letters and digits, with single hyphens between them", name)
	case name != folder:
		return fmt.Errorf("the name %q must be that of its folder, %.100q", name, folder)
	case f.Description() == "":
		return errors.New("the front matter needs a description, as text")
	}
	return nil
}

// params are those of all three methods.
type params struct {
	URI    string `json:"uri,omitempty"`
	Cursor string `json:"cursor,omitempty"`
}

type settings struct {
	DirectoryRead bool `json:"directoryRead"`
}
