package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

const clearLine = "\r\x1b[K"

// A console is the only way to stdout and stderr, and escapes what passes.
type console struct {
	stdout, stderr *os.File
	stdin          *bufio.Reader
	interactive    bool           // somebody can be asked
	animated       bool           // stderr can redraw a line
	coloured       bool           // stdout takes colours
	raw            bool           // text goes to stdout as it is
	pending        chan typedLine // the read of stdin that is under way

	mu     sync.Mutex
	status bool  // a status line is showing
	asking bool  // a prompt is showing
	failed error // of the first write to stdout that failed
}

func newConsole() *console {
	capable := os.Getenv("TERM") != "dumb"
	info, err := os.Stdout.Stat()
	return &console{
		stdout: os.Stdout, stderr: os.Stderr, stdin: bufio.NewReader(os.Stdin),
		interactive: isTerminal(os.Stdin) && isTerminal(os.Stderr),
		animated:    capable && isTerminal(os.Stderr),
		coloured:    capable && isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == "",
		// A pipe often ends at a terminal, so only a file is known to be safe.
		raw: err == nil && info.Mode().IsRegular(),
	}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// width returns the columns of a terminal, or 0.
func width(f *os.File) int {
	columns, _, _ := term.GetSize(int(f.Fd())) // 0 if f is none
	return columns
}

// write sends text that is known to be safe to stdout.
func (c *console) write(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearStatus()
	if c.failed == nil {
		_, c.failed = c.stdout.WriteString(text)
	}
}

func (c *console) writeError() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failed
}

// println prints a result, and ends its last line.
func (c *console) println(text string) {
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	if !c.raw {
		text = escape(text)
	}
	c.write(text)
}

// printJSON prints v on one line, or indented for a terminal.
func (c *console) printJSON(v any) error {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	if isTerminal(c.stdout) {
		enc.SetIndent("", "  ")
	}
	if err := enc.Encode(v); err != nil {
		return err
	}
	c.write(escape(b.String()))
	return nil
}

// bold styles text that has been escaped.
func (c *console) bold(text string) string {
	if !c.coloured {
		return text
	}
	return "\x1b[1m" + text + "\x1b[0m"
}

// notef prints a line that is no result.
func (c *console) notef(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearStatus()
	fmt.Fprintln(c.stderr, escape(fmt.Sprintf(format, args...)))
}

// setStatus shows a line that the next output replaces.
func (c *console) setStatus(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clearStatus(); line != "" && !c.asking {
		c.status = true
		fmt.Fprint(c.stderr, shorten(escape(line), cmp.Or(width(c.stderr), 80)-1))
	}
}

func (c *console) clearStatus() {
	if c.status {
		c.status = false
		fmt.Fprint(c.stderr, clearLine)
	}
}

// logger returns the log of what the library skips or recovers from.
func (a *app) logger() *slog.Logger {
	w := &lineWriter{emit: func(line string) { a.notef("towpath: %s", a.secrets.hide(line)) }}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{
		Level: slog.LevelWarn,
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return attr
		},
	}))
}
