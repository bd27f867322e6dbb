package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/ext/tasks"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
)

// A user answers a server's questions, from flags or at the terminal.
type user struct {
	*app
	answers []string
	yes     bool
	roots   []string
	level   string

	turn sync.Mutex // an old server may ask several things at once
}

func (u *user) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringArrayVar(&u.answers, "answer", nil, "`field=value` to fill in the server's forms with, instead of asking")
	f.BoolVarP(&u.yes, "yes", "y", false, "send each form that lacks no required field, without asking")
	f.StringArrayVar(&u.roots, "root", nil, "a `directory` to offer the server as a root")
	f.StringVar(&u.level, "log", "", "show the server's log messages from this `level` up, such as debug or info")
}

// userOptions lets a client act for u, which may be nil.
func (a *app) userOptions(u *user) (*client.Options, error) {
	u = cmp.Or(u, &user{app: a})
	opts := a.clientOptions()
	// Declared even with nobody to ask, since some servers list other tools without it.
	opts.Elicit, opts.ElicitURLs = u.elicit, true
	if u.level != "" {
		if opts.Log, opts.LogLevel = a.showLog, mcp.LogLevel(u.level); !opts.LogLevel.Valid() {
			return nil, usagef("--log must be debug, info, notice, warning, error, critical, alert or emergency")
		}
	}
	var roots []mcp.Root
	for _, dir := range u.roots {
		dir, err := filepath.Abs(dir)
		if err != nil {
			return nil, usagef("--root: %w", err)
		}
		uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(dir), "/")}
		roots = append(roots, mcp.Root{URI: uri.String(), Name: filepath.Base(dir)})
		opts.Roots = func(context.Context) ([]mcp.Root, error) { return roots, nil }
	}
	return tasks.ClientOptions(opts), nil
}

func (u *user) elicit(ctx context.Context, q *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	u.turn.Lock()
	defer u.turn.Unlock()
	u.notef("The server asks: %s", q.Message)
	answer := u.fillIn
	if q.Mode == mcp.ElicitURL {
		answer = u.visit
	}
	res, err := answer(ctx, q)
	if errors.Is(err, io.EOF) { // Ctrl-D
		return &mcp.ElicitResult{Action: mcp.ElicitCancel}, nil
	}
	if is[*exitError](err) {
		u.unanswered.CompareAndSwap(nil, &err)
		return nil, jsonrpc.Errorf(jsonrpc.CodeInternalError, "the user could not be asked")
	}
	return res, err
}

func (u *user) visit(ctx context.Context, q *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	u.notef("  %s", oneLine(q.URL))
	if !u.interactive {
		return nil, usagef("there is no terminal to ask whether to open that page")
	}
	// The page is the server's choice, so it is opened only on a plain yes.
	if yes, err := u.confirm(ctx, "Open this page? [y/N]", false); !yes {
		return &mcp.ElicitResult{Action: mcp.ElicitDecline}, err
	}
	u.browse(ctx, q.URL)
	_, err := u.ask(ctx, "Press Enter when you are done there.", false)
	return &mcp.ElicitResult{Action: mcp.ElicitAccept}, err
}

// fillIn answers a form. It is sent unasked only if the flags speak of it, so
// that an answer meant for one question cannot accept another.
func (u *user) fillIn(ctx context.Context, q *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	fields, content := parseShape(q.RequestedSchema).fields(), map[string]any{}
	for _, f := range fields {
		value, err := u.given(f)
		if err != nil {
			return nil, err
		}
		if value != nil {
			content[f.name] = value
		}
	}
	unasked := u.yes || len(content) > 0
	for _, f := range fields {
		if content[f.name] != nil || !f.needed() && (unasked || !u.interactive) {
			continue
		}
		if !u.interactive {
			return nil, usagef("there is no terminal to ask for %q; give it with --answer", f.name)
		}
		value, err := u.askField(ctx, f)
		if err != nil {
			return nil, err
		}
		if value != nil {
			content[f.name] = value
		}
	}
	if !unasked && !u.interactive {
		return nil, usagef("there is no terminal to ask; give --answer or --yes")
	}
	if !unasked {
		if yes, err := u.confirm(ctx, "Send? [Y/n]", true); !yes {
			return &mcp.ElicitResult{Action: mcp.ElicitDecline}, err
		}
	}
	return &mcp.ElicitResult{Action: mcp.ElicitAccept, Content: content}, nil
}

// given returns what --answer says for a field, or nil.
func (u *user) given(f field) (json.RawMessage, error) {
	var texts []string
	for _, answer := range u.answers {
		if text, ok := strings.CutPrefix(answer, f.name+"="); ok {
			texts = append(texts, text)
		}
	}
	if texts == nil {
		return nil, nil
	}
	value, err := f.accept(texts)
	if err != nil {
		return nil, usagef("--answer %s: %w", f.name, err)
	}
	return value, nil
}

// askField asks until the answer fits. It returns nil for a field that is left out.
func (u *user) askField(ctx context.Context, f field) (json.RawMessage, error) {
	about := strings.TrimSpace(cmp.Or(f.text("description"), f.text("title")) + " (" + f.typeName() + ")")
	for {
		text, err := u.ask(ctx, label(f.name, about, string(f.Get("default"))), false)
		if err != nil || text == "" && !f.needed() {
			return nil, err
		}
		if text == "" {
			continue
		}
		texts := []string{text}
		if f.takes("array") && !strings.HasPrefix(text, "[") {
			texts = strings.Split(strings.ReplaceAll(text, ", ", ","), ",")
		}
		value, err := f.accept(texts)
		if err == nil {
			return value, nil
		}
		u.notef("  %v", err)
	}
}

func (u *user) confirm(ctx context.Context, prompt string, byDefault bool) (bool, error) {
	for {
		text, err := u.ask(ctx, prompt, false)
		if err != nil || text == "" {
			return byDefault && err == nil, err
		}
		if yes, ok := parseBool(text); ok {
			return yes, nil
		}
	}
}

func parseBool(text string) (value, ok bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	value = slices.Contains([]string{"true", "yes", "y"}, text)
	return value, value || slices.Contains([]string{"false", "no", "n"}, text)
}

// label is the prompt for one value.
func label(name, about, byDefault string) string {
	if about != "" {
		name += ", " + about
	}
	if byDefault != "" {
		name += " [" + byDefault + "]"
	}
	return name + ":"
}
