package stdio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/lines"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/transport"
)

var errOutputClosed = errors.New("the server has closed its output")

// A clientWire carries a client's messages, one to a line.
type clientWire struct {
	mux      *dial.Mux
	format   *dial.Format
	out      *outbox.Outbox
	stop     func(graceful bool) // ends the stream
	stopping sync.Once
	done     chan struct{} // closed when the reader has met the end
}

// openWire starts to read r. stop must make reads and writes fail.
func openWire(self transport.Peer, r io.Reader, w io.Writer, stop func(graceful bool), format *dial.Format) *dial.Mux {
	c := &clientWire{format: format, stop: stop, done: make(chan struct{})}
	c.mux = dial.NewMux(self, c)
	c.out = outbox.New(w, 0, func(err error) {
		// The reader will know more, such as an exit code, and may have responses left.
		dial.Within(c.done, dial.Patience)
		c.mux.Fail(fmt.Errorf("writing to the server: %w", err))
		c.end(false)
	})
	go func() {
		err := c.mux.Read(format, lines.NewReader(r, format.Limit()).Next)
		if errors.Is(err, io.EOF) {
			err = errOutputClosed
		}
		c.mux.Fail(err)
		close(c.done)
		c.end(false)
	}()
	return c.mux
}

func (c *clientWire) Send(ctx context.Context, m jsonrpc.Message, _ http.Header) error {
	err := c.out.Send(ctx, func(dst []byte) []byte { return append(c.format.Append(dst, &m), '\n') })
	if err == nil {
		return nil
	}
	select { // for the link to end, and to tell why
	case <-ctx.Done():
		return dial.NotSent(ctx.Err())
	case <-c.mux.Context.Done():
		return dial.NotSent(c.mux.Err())
	}
}

func (c *clientWire) Close(graceful bool) {
	ctx, cancel := context.WithTimeout(context.Background(), dial.Patience)
	defer cancel()
	if !graceful {
		cancel()
	}
	_ = c.out.Close(ctx) // a server that does not read misses nothing
	c.end(graceful)
	dial.Within(c.done, dial.Patience) // a Reader that cannot be closed may never end
}

// end returns once the stream has been stopped, by whomever.
func (c *clientWire) end(graceful bool) {
	c.stopping.Do(func() { c.stop(graceful) })
}
