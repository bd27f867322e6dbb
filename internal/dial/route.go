package dial

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strconv"

	"github.com/towpath-mcp/towpath/internal/lines"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

var errListenCancelled = errors.New("the server cancelled the listen")

// A Receiver takes an old server's own requests, and the notifications that
// belong to no call. about has the values of the call that seems to be the
// cause, and ends if that is given up.
type Receiver func(about context.Context, m jsonrpc.Message)

// SetReceiver sets the Receiver. With none, the server is taken to be modern.
func (m *Mux) SetReceiver(r Receiver) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.receiver = r
}

// Read delivers the lines or events of the shared channel, and returns the error that ends them.
func (m *Mux) Read(format *Format, next func() ([]byte, error)) error {
	for {
		data, err := next()
		if long, ok := errors.AsType[*lines.TooLongError](err); ok {
			m.Respond(long.Salvage(), long)
			continue
		} else if err != nil {
			return err
		}
		for msg, err := range format.Parse(data) {
			switch {
			case err == nil && !msg.IsResponse():
				m.Route(jsonrpc.ID{}, msg)
			case err == nil || bytes.Contains(data, []byte(`"jsonrpc"`)) || bytes.Contains(data, []byte(`"result"`)):
				m.Respond(msg, err)
			default: // a banner or a log line, whose "id" is not ours
				m.Peer.Logger.Warn("mcp: skipped server output that is not a message", "text", string(data[:min(len(data), 200)]))
			}
		}
	}
}

// Respond finishes the call that msg answers. With an error, msg is what was salvaged.
func (m *Mux) Respond(msg jsonrpc.Message, err error) {
	res, err := Outcome(msg, err)
	if msg.ID.IsZero() || !msg.IsResponse() {
		m.Peer.Logger.Warn("mcp: skipped a message from the server", "error", err)
	} else if c := m.take(msg.ID); c != nil {
		c.Finish(res, err)
	} else {
		m.unawaited("response", msg.ID)
	}
}

func (m *Mux) unawaited(what string, id jsonrpc.ID) {
	level := slog.LevelWarn
	if n, err := strconv.ParseInt(id.String(), 10, 64); err == nil && 0 < n && n <= m.lastID.Load() {
		level = slog.LevelDebug // usual after a cancellation
	}
	m.Peer.Logger.Log(m.Context, level, "mcp: skipped a "+what+" that nobody awaits", "id", id.String())
}

// Route finds who should get a server's request or notification. on is the id
// of the request on whose own stream it came, if any.
func (m *Mux) Route(on jsonrpc.ID, msg jsonrpc.Message) {
	note, id := transport.ParseNotification(&msg)
	m.mu.Lock()
	receiver, about, c := m.receiver, m.Context, m.calls[id]
	cancelsListen := msg.Method == mcp.MethodCancelled && receiver == nil
	switch {
	case msg.IsRequest():
		if cause := likeliest(m.calls, on); cause != nil {
			if cause.about == nil {
				cause.about, cause.giveUp = context.WithCancel(context.WithoutCancel(cause.ctx))
			}
			about = cause.about
		}
		c, id = nil, jsonrpc.ID{}
	case cancelsListen:
		c = m.calls[CancelledID(&msg)]
	case msg.Method == mcp.MethodLog && id.IsZero():
		c = likeliest(m.logging, on)
	}
	m.mu.Unlock()

	switch {
	case cancelsListen:
		if c != nil && c.listen {
			c.Finish(transport.Result{}, Lost(errListenCancelled))
		}
	case c != nil:
		c.Put(note)
	case !id.IsZero():
		m.unawaited("notification", id)
	case receiver != nil:
		receiver(about, msg)
	case msg.IsRequest(): // a modern client may not send responses
		m.Peer.Logger.Warn("mcp: skipped a request from the server", "method", msg.Method)
	default:
		m.Strays.Put(note)
	}
}

// likeliest returns the call that a message with no token is about: the one on
// whose stream it came, or else the only one.
func likeliest(calls map[jsonrpc.ID]*call, on jsonrpc.ID) *call {
	if on.IsZero() && len(calls) == 1 {
		for _, only := range calls {
			return only
		}
	}
	return calls[on]
}

// CancelledID returns the id that a cancellation names, or the zero id.
func CancelledID(m *jsonrpc.Message) (id jsonrpc.ID) {
	_ = id.UnmarshalJSON(m.Params.Get("requestId")) // a malformed one names nothing
	return id
}
