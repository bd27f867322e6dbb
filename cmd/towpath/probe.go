package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// stepTimeout is how long a server that is known to be up has for one check.
const stepTimeout = 10 * time.Second

// A report is what probe found.
type report struct {
	Server     mcp.Implementation `json:"server,omitzero"`
	Transports []spoken           `json:"transports"`
	Auth       string             `json:"auth,omitempty"`
	Checks     []check            `json:"checks"`
	Tools      int                `json:"tools"`
	Findings   []finding          `json:"findings"`
}

// spoken lists the revisions that one transport speaks.
type spoken struct {
	Transport transport.Kind `json:"transport"`
	URL       string         `json:"url,omitempty"`
	Revisions []mcp.Revision `json:"revisions"`
}

// A check says whether the server refuses a request that it should.
type check struct {
	Name    string `json:"name"`
	Refused bool   `json:"refused"`
}

// A finding is something to change. Only a problem makes probe fail.
type finding struct {
	Level   string `json:"level"`
	Subject string `json:"subject"`
	Text    string `json:"text"`
	Fix     string `json:"fix"`
}

// The levels.
const (
	problem = "problem"
	advice  = "advice"
)

// A prober examines one server. It never calls a tool or signs in.
type prober struct {
	*app
	report
}

func (a *app) probeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "probe TARGET", Short: "Find what a server speaks, and what hosts will refuse",
		Long:              "Find what a server speaks, what it checks, and which of its tools hosts will refuse. No tool is called.",
		ValidArgsFunction: a.complete(nil),
		RunE: a.withTarget(0, 0, func(ctx context.Context, t config.Server, _ []string) error {
			p := &prober{a, report{Transports: []spoken{}, Checks: []check{}, Findings: []finding{}}}
			err := p.run(ctx, t)
			if ctx.Err() != nil || len(p.Transports) == 0 && p.Auth == "" { // what was cut short would mislead
				return cmp.Or(err, ctx.Err())
			}
			err = cmp.Or(err, p.print())
			if err == nil && slices.ContainsFunc(p.Findings, func(f finding) bool { return f.Level == problem }) {
				return &exitError{exitFailed, errors.New("the probe found problems")}
			}
			return err
		}),
	}
}

func (p *prober) run(ctx context.Context, t config.Server) error {
	if err := p.equip(t, false); err != nil {
		return err
	}
	if t.HTTP != nil {
		p.probeAuth(ctx, t.HTTP.URL)
	}
	c, err := client.Connect(ctx, t, p.options(mcp.Revision(p.revision)))
	if err != nil {
		return connectionError(err)
	}
	p.Server = c.ServerInfo()
	err = p.probeTools(ctx, c)
	_ = c.Close() // before the next process starts, since some servers allow only one
	if t.HTTP != nil {
		p.probeHTTP(ctx, *t.HTTP)
	} else {
		again := *t.Stdio
		again.Stderr = nil // it has been shown once
		p.probeRevisions(ctx, spoken{Transport: transport.KindStdio}, &again)
	}
	p.adviseOnRevisions()
	return err
}

func (p *prober) options(revision mcp.Revision) *client.Options {
	opts := p.clientOptions()
	opts.Revision, opts.MaxAttempts, opts.Logger = revision, 1, slog.New(slog.DiscardHandler)
	return opts
}

// try runs use on a connection of its own.
func (p *prober) try(ctx context.Context, t transport.Transport, revision mcp.Revision, use func(context.Context, *client.Client)) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	c, err := client.Connect(ctx, t, p.options(revision))
	if err != nil {
		return err
	}
	defer c.Close()
	if use != nil {
		use(ctx, c)
	}
	return nil
}

// probeRevisions connects in each revision, and returns those that worked.
func (p *prober) probeRevisions(ctx context.Context, way spoken, t transport.Transport) []mcp.Revision {
	for _, revision := range mcp.Revisions() {
		if p.revision != "" && string(revision) != p.revision || way.Transport == transport.KindSSE && revision == mcp.Latest {
			continue
		}
		switch err := p.try(ctx, t, revision, nil); {
		case err == nil:
			way.Revisions = append(way.Revisions, revision)
		case revision != mcp.Latest && inconclusive(err): // old servers refuse the latest in any way at all
			p.found(advice, string(way.Transport)+" "+string(revision), "the check gave no verdict: "+p.explain(err), "probe again")
		}
	}
	if way.Revisions != nil {
		p.Transports = append(p.Transports, way)
	}
	return way.Revisions
}

// inconclusive reports whether err says only that the server was slow, busy or down.
func inconclusive(err error) bool {
	status := statusOf(err)
	return errors.Is(err, context.DeadlineExceeded) || status == http.StatusTooManyRequests || status > http.StatusInternalServerError
}

func (p *prober) adviseOnRevisions() {
	modern, old, onlySSE := false, false, true
	for _, way := range p.Transports {
		modern = modern || way.Revisions[0] == mcp.Latest
		old = old || way.Revisions[len(way.Revisions)-1] != mcp.Latest
		onlySSE = onlySSE && way.Transport == transport.KindSSE
	}
	const bridge = `, or put "towpath bridge" in front of it`
	switch {
	case p.revision != "" || len(p.Transports) == 0:
	case onlySSE:
		p.found(advice, "transports", "it has only HTTP+SSE, which is deprecated", "serve Streamable HTTP"+bridge)
	case !modern:
		p.found(advice, "revisions", "it does not speak "+string(mcp.Latest), "update its SDK"+bridge)
	case !old:
		p.found(advice, "revisions", "hosts that connect with initialize cannot use it", "serve 2025-11-25 too"+bridge)
	}
}

func (p *prober) found(level, subject, text, fix string) {
	if f := (finding{level, subject, text, fix}); !slices.Contains(p.Findings, f) {
		p.Findings = append(p.Findings, f)
	}
}

func (p *prober) print() error {
	if p.json {
		return p.printJSON(p.report)
	}
	var rows [][]string
	if p.Server.Name != "" {
		rows = append(rows, []string{"server", p.Server.Name + " " + p.Server.Version})
	}
	for _, way := range p.Transports {
		revisions := strings.Trim(fmt.Sprint(way.Revisions), "[]")
		rows = append(rows, []string{string(way.Transport), revisions})
		if way.URL != "" {
			rows = append(rows, []string{"", "at " + way.URL})
		}
	}
	if p.Auth != "" {
		rows = append(rows, []string{"auth", p.Auth})
	}
	for _, c := range p.Checks {
		rows = append(rows, []string{c.Name, map[bool]string{true: "refused", false: "ACCEPTED"}[c.Refused]})
	}
	if len(p.Transports) > 0 {
		rows = append(rows, []string{"tools", fmt.Sprint(p.Tools)})
	}
	p.printTable([]string{"CHECK", "RESULT"}, rows)
	for _, f := range p.Findings {
		p.write(fmt.Sprintf("\n%s %s: %s\n  fix: %s\n", p.bold(f.Level+":"), oneLine(f.Subject), oneLine(f.Text), oneLine(f.Fix)))
	}
	return nil
}
