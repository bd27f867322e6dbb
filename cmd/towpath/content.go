package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"mime"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/mcp"
)

// A printer shows content: text goes to stdout, and the rest to files.
type printer struct {
	*app
	dir   string
	saved map[string]int // the last number that each kind of name got
}

func (p *printer) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&p.dir, "output-dir", "o", ".", "the `directory` to save images, audio and blobs in")
	cmd.Flags().BoolVar(&p.raw, "raw", p.raw, "leave control characters in text as they are, as is done for a file")
	cmd.Flags().Lookup("raw").DefValue = "false"
}

func (p *printer) toolResult(tool string, res *mcp.CallToolResult) error {
	if p.json {
		return p.printJSON(res)
	}
	var errs []error // one block that cannot be saved must not hide the others
	for _, block := range res.Content {
		errs = append(errs, p.block(tool, block))
	}
	if res.StructuredContent != nil && !repeatedAsText(res) {
		errs = append(errs, p.printJSON(res.StructuredContent))
	}
	return errors.Join(errs...)
}

// repeatedAsText reports whether the text already says what the structured
// content does. Some SDKs wrap a plain value as {"result": …} there.
func repeatedAsText(res *mcp.CallToolResult) bool {
	same := func(structured json.RawMessage) bool {
		var a, b any
		return bare(structured) == res.Text() ||
			json.Unmarshal(structured, &a) == nil && json.Unmarshal([]byte(res.Text()), &b) == nil && reflect.DeepEqual(a, b)
	}
	members := object(res.StructuredContent)
	return same(res.StructuredContent) || len(members) == 1 && members[0].Name == "result" && same(members[0].Value)
}

func (p *printer) block(name string, block mcp.Content) error {
	switch b := block.(type) {
	case *mcp.TextContent:
		p.println(b.Text)
	case *mcp.ImageContent:
		return p.save(name, b.MIMEType, b.Data)
	case *mcp.AudioContent:
		return p.save(name, b.MIMEType, b.Data)
	case *mcp.EmbeddedResource:
		return p.resource(b.Resource)
	case *mcp.ResourceLink:
		p.println(oneLine("link: " + b.URI + " " + cmp.Or(b.Description, b.Title, b.Name)))
	default:
		return p.printJSON(block)
	}
	return nil
}

func (p *printer) resource(r mcp.ResourceContents) error {
	if r.Blob == nil {
		p.println(r.Text)
		return nil
	}
	base := path.Base(r.URI)
	return p.save(strings.TrimSuffix(base, path.Ext(base)), r.MIMEType, r.Blob)
}

var unsafeInName = pattern(`[^A-Za-z0-9_]+`)

// save writes data to a new file and prints its path. The server must not be
// able to plant a file that some program would run or obey, so the name always
// has a number and a harmless extension.
func (p *printer) save(name, mediaType string, data []byte) error {
	name = cmp.Or(strings.Trim(unsafeInName().ReplaceAllString(shorten(name, 64), "-"), "-"), "content")
	err := os.MkdirAll(p.dir, 0o777)
	if p.saved == nil {
		p.saved = map[string]int{}
	}
	for ext := extension(mediaType); err == nil || errors.Is(err, fs.ErrExist); {
		p.saved[name+ext]++
		var f *os.File
		file := filepath.Join(p.dir, fmt.Sprintf("%s-%d%s", name, p.saved[name+ext], ext))
		if f, err = os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err != nil {
			continue
		}
		_, err = f.Write(data)
		if err = errors.Join(err, f.Close()); err == nil {
			p.println(oneLine(fmt.Sprintf("saved %s (%s, %d bytes)", file, cmp.Or(mediaType, "binary"), len(data))))
			return nil
		}
	}
	return usagef("saving content (--output-dir): %w", err)
}

var extensions = map[string]string{
	"image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/webp": ".webp", "image/svg+xml": ".svg",
	"audio/wav": ".wav", "audio/x-wav": ".wav", "audio/mpeg": ".mp3", "audio/ogg": ".ogg", "audio/flac": ".flac",
	"video/mp4": ".mp4", "video/webm": ".webm", "text/plain": ".txt", "text/csv": ".csv",
	"application/pdf": ".pdf", "application/json": ".json", "application/zip": ".zip", "application/gzip": ".gz",
}

func extension(mediaType string) string {
	mediaType, _, _ = mime.ParseMediaType(mediaType) // empty if malformed
	return cmp.Or(extensions[mediaType], ".bin")
}
