package testkit

import (
	"context"
	"net"
)

// A Listener is a [net.Listener] in memory, for synctest's clock. It has no buffers.
type Listener struct {
	conns  chan net.Conn
	closed chan struct{}
}

// NewListener returns an open Listener.
func NewListener() *Listener {
	return &Listener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Dial connects to l, whatever the address. It fits an http.Transport's DialContext.
func (l *Listener) Dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Accept waits for the next Dial.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close makes Accept and Dial fail. Call it once.
func (l *Listener) Close() error { close(l.closed); return nil }

// Addr returns a name that stands for no socket.
func (l *Listener) Addr() net.Addr { return &net.UnixAddr{Name: "memory"} }
