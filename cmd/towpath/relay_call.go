package main

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// maxBacklog is how many notifications are kept for a parked call: the latest.
const maxBacklog = 64

// A relayedCall is one request to an old server, which may span several of the host's.
type relayedCall struct {
	request *transport.Request
	host    mcp.ClientCapabilities
	ctx     context.Context // outlives the host's first request
	cancel  context.CancelFunc

	questions chan *question
	finished  chan struct{} // closed when result and err are set
	result    transport.Result
	err       error

	// These belong to the round that is running, or to the desk while it is parked.
	started bool
	asked   *question
	unpark  func() bool // false if it is too late

	mu      sync.Mutex
	forward func(transport.Notification) // nil while parked
	backlog []transport.Notification
}

type relayedCallKey struct{}

func newRelayedCall(ctx context.Context, req *transport.Request) *relayedCall {
	call := &relayedCall{request: req, host: req.Meta.Capabilities(), questions: make(chan *question), finished: make(chan struct{})}
	call.ctx, call.cancel = context.WithCancel(context.WithValue(context.WithoutCancel(ctx), relayedCallKey{}, call))
	return call
}

// start sends the request, unless an earlier round has.
func (c *relayedCall) start(owner *sync.WaitGroup, target transport.Handler) {
	if c.started {
		return
	}
	c.started = true
	owner.Go(func() {
		defer c.cancel()
		defer close(c.finished)
		c.result, c.err = target.Handle(c.ctx, c.request, c)
	})
}

// reply answers the open question, if there is one. nil refuses it.
func (c *relayedCall) reply(answer json.RawMessage) {
	if c.asked != nil {
		c.asked.answer <- answer
		c.asked = nil
	}
}

func (c *relayedCall) abandon() {
	c.cancel()
	c.reply(nil)
}

// attach sends the notifications to one of the host's requests, until detach.
func (c *relayedCall) attach(ctx context.Context, req *transport.Request, n transport.Notifier) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forward = func(note transport.Notification) {
		if note.Method == mcp.MethodProgress && req.Meta.ProgressToken.IsZero() || note.Method == mcp.MethodLog && req.Meta.LogLevel == "" {
			return // this round has not asked for it
		}
		_ = n.Notify(ctx, note) // a host that is gone ends ctx
	}
	for _, note := range c.backlog {
		c.forward(note)
	}
	c.backlog = nil
}

func (c *relayedCall) detach() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forward = nil
}

func (c *relayedCall) Notify(_ context.Context, note transport.Notification) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.forward != nil {
		c.forward(note)
	} else {
		c.backlog = append(c.backlog[max(len(c.backlog)-maxBacklog+1, 0):], note)
	}
	return nil
}
