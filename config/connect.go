package config

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/towpath-mcp/towpath/client"
)

// A Connection is the outcome for one server. Exactly one of Client and Err is set.
type Connection struct {
	Name   string
	Client *client.Client // the caller must close it
	Err    error
}

// Connect reaches all servers at once, except disabled ones, and yields each as
// soon as it has connected or failed. ctx bounds only the connecting: give it a
// deadline, or the loop waits for a server that hangs. Leaving the loop early
// abandons the servers that have not been yielded.
//
// options, unless it is nil, gives the client options for each server.
func Connect(ctx context.Context, servers []Server, options func(name string) *client.Options) iter.Seq[Connection] {
	return func(yield func(Connection) bool) {
		ctx, cancel := context.WithCancel(ctx)
		done, pending := make(chan Connection), 0
		defer func() {
			for cancel(); pending > 0; pending-- {
				if c := <-done; c.Client != nil {
					_ = c.Client.Close() // nobody has seen it
				}
			}
		}()
		for _, s := range servers {
			if errors.Is(s.Err, ErrDisabled) {
				continue
			}
			var opts *client.Options
			if options != nil {
				opts = options(s.Name)
			}
			pending++
			go func() { done <- s.connect(ctx, opts) }()
		}
		for pending > 0 {
			if pending--; !yield(<-done) {
				return
			}
		}
	}
}

func (s Server) connect(ctx context.Context, opts *client.Options) Connection {
	c := Connection{Name: s.Name, Err: s.Err}
	if s.Err == nil {
		if c.Client, c.Err = client.Connect(ctx, s.Transport, opts); c.Err != nil {
			c.Err = fmt.Errorf("server %q: %w", s.Name, c.Err)
		}
	}
	return c
}
