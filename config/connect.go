package config

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/towpath-mcp/towpath/client"
)

// Connect reaches all servers at once, except disabled ones, and yields each as
// soon as it is done: with a client, which the caller must close, or with Err set.
// ctx bounds only the connecting: give it a deadline, or the loop waits for a
// server that hangs. Leaving the loop early abandons those not yet yielded.
//
// options, unless it is nil, gives the client options for each server.
func Connect(ctx context.Context, servers []Server, options func(name string) *client.Options) iter.Seq2[Server, *client.Client] {
	return func(yield func(Server, *client.Client) bool) {
		ctx, cancel := context.WithCancel(ctx)
		servers := slices.DeleteFunc(slices.Clone(servers), func(s Server) bool { return errors.Is(s.Err, ErrDisabled) })
		clients, done, pending := make([]*client.Client, len(servers)), make(chan int), 0
		defer func() {
			for cancel(); pending > 0; pending-- {
				if c := clients[<-done]; c != nil {
					_ = c.Close() // nobody has seen it
				}
			}
		}()
		for i, s := range servers {
			var opts *client.Options
			if options != nil {
				opts = options(s.Name)
			}
			pending++
			go func() {
				c, err := client.Connect(ctx, s, opts)
				if clients[i] = c; err != nil && s.Err == nil {
					servers[i].Err = fmt.Errorf("server %q: %w", s.Name, err)
				}
				done <- i
			}()
		}
		for pending > 0 {
			i := <-done
			if pending--; !yield(servers[i], clients[i]) {
				return
			}
		}
	}
}
