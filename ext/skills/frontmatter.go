package skills

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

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

func (f Frontmatter) checkLength(field string, limit int) error {
	if n := utf8.RuneCountInString(f.text(field)); n > limit {
		return fmt.Errorf("the %s has %d characters, and may have %d", field, n, limit)
	}
	return nil
}

// maxFrontmatter bounds the text, and also what its aliases expand to.
const maxFrontmatter = 64 << 10

var (
	fenced = regexp.MustCompile(`\A\x{FEFF}?(---[ \t]*\r?\n(?:.*\n)*?)---[ \t]*\r?(?:\n|\z)`)

	errLongFrontmatter = fmt.Errorf("the front matter expands to more than %d bytes", maxFrontmatter)
)

func parseFrontmatter(data []byte) (Frontmatter, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8 text; save it as that")
	}
	match := fenced.FindSubmatch(data[:min(len(data), maxFrontmatter)])
	if match == nil {
		return nil, fmt.Errorf("it must begin with YAML front matter of at most %d bytes, between two lines of ---", maxFrontmatter)
	}
	var document yaml.Node
	if err := yaml.Unmarshal(match[1], &document); err != nil { // with the opening fence, so that lines count as in the file
		return nil, err
	}
	budget := maxFrontmatter
	value, err := jsonValue(document.Content[0], &budget)
	fields, ok := value.(map[string]any)
	if err == nil && !ok {
		err = errors.New("the front matter must be a mapping, with a name and a description")
	}
	return fields, err
}

// jsonValue renders YAML as JSON can hold it, with keys and dates as written.
// The library's own decoding would let a server's aliases and repeated keys
// cost a host far more than their size.
func jsonValue(n *yaml.Node, budget *int) (value any, err error) {
	if *budget -= 1 + len(n.Value); *budget < 0 {
		return nil, errLongFrontmatter
	}
	switch n.Kind {
	case yaml.AliasNode:
		return jsonValue(n.Alias, budget)
	case yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = jsonValue(n.Content[i], budget)
		}
		return items, err
	case yaml.MappingNode:
		fields := map[string]any{}
		for i := 0; i < len(n.Content) && err == nil; i += 2 {
			key := n.Content[i]
			if _, twice := fields[key.Value]; twice || key.Kind != yaml.ScalarNode {
				return nil, fmt.Errorf("line %d: a key must be plain text, and given once", key.Line)
			}
			*budget -= len(key.Value)
			fields[key.Value], err = jsonValue(n.Content[i+1], budget)
		}
		return fields, err
	}
	switch n.ShortTag() {
	case "!!null", "!!bool", "!!int", "!!float":
		err = n.Decode(&value)
		if f, ok := value.(float64); ok && (math.IsInf(f, 0) || math.IsNaN(f)) {
			err = fmt.Errorf("line %d: JSON cannot hold %s; put it in quotes", n.Line, n.Value)
		}
		return value, err
	}
	return n.Value, nil
}
