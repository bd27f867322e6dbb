package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/towpath-mcp/towpath/mcp"
)

const barWidth = 20

// A progressBar shows a request's progress: redrawn on a terminal, else in lines.
type progressBar struct {
	*app
	shown   time.Time
	message string
}

func (b *progressBar) show(_ context.Context, p mcp.Progress) {
	amount := fmt.Sprintf("%g", p.Progress)
	share := 0.0
	if p.Total > 0 {
		share = min(max(p.Progress/p.Total, 0), 1)
		amount = fmt.Sprintf("%d%%", int(share*100))
	}
	text := strings.TrimSpace(amount + " " + oneLine(p.Message))
	switch {
	case b.quiet:
	case b.animated && p.Total > 0:
		done := int(share * barWidth)
		b.setStatus("[" + strings.Repeat("#", done) + strings.Repeat("-", barWidth-done) + "] " + text)
	case b.animated:
		b.setStatus(text)
	case share == 1 || p.Message != b.message || time.Since(b.shown) >= time.Second:
		b.shown, b.message = time.Now(), p.Message
		b.notef("progress: %s", text)
	}
}

func (b *progressBar) end() { b.setStatus("") }
