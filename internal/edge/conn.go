package edge

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// Gather prepares server and l so that a reply of middling size leaves in one
// write. net/http cuts one in two at 4 KiB, and each part costs about as much
// as parsing and answering a small call.
func Gather(server *http.Server, l net.Listener) net.Listener {
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, c)
	}
	return gatheringListener{l}
}

// maxGathered is where a copy starts to cost more than a second write.
const maxGathered = 64 << 10

type connKey struct{}

type gatheringListener struct{ net.Listener }

func (l gatheringListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if tcp, ok := c.(*net.TCPConn); ok { // net/http must see a TLS connection for what it is
		return &gatheringConn{TCPConn: tcp}, err
	}
	return c, err
}

// A gatheringConn is locked because middleware may run a handler on another
// goroutine than the one that writes the response.
type gatheringConn struct {
	*net.TCPConn
	mu   sync.Mutex
	held *codec.Buffer // nil unless it is gathering
}

func (c *gatheringConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		return c.TCPConn.Write(data)
	}
	c.held.B = append(c.held.B, data...)
	return len(data), nil
}

// gather sends what was held, and from now on holds writes in next, unless that is nil.
func (c *gatheringConn) gather(next *codec.Buffer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil {
		if _, err := c.TCPConn.Write(c.held.B); err != nil {
			c.Close() // net/http takes the reply for sent, and would go on
		}
		c.held.Release()
	}
	c.held = next
}
