// Package client calls MCP servers of any revision, over any transport.
//
// [Connect] returns a [Client], which is safe for concurrent use. It pages
// through lists, caches what the server allows, answers the server's questions
// with the callbacks in [Options], keeps subscriptions open, and issues a
// request again exactly when that is safe.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// A Client talks to one server.
type Client struct {
	*core
	call CallOptions
}

// core is what a Client shares with those that [Client.Using] makes of it.
type core struct {
	opts               Options
	info, capabilities json.RawMessage // encoded once, sent with every request
	conn               transport.Conn
	handler            transport.Handler // the middleware, around exchange
	cache              *cache            // nil if off
	tools              toolTable
	server             atomic.Pointer[description]
	questions          activity

	open          context.Context // ends at Close
	stop          context.CancelFunc
	closeConn     func() error
	subscriptions sync.Map // the set of each *Subscription that has not ended
}

// description is what the server last said of itself.
type description struct {
	mcp.DiscoverResult
	info mcp.Implementation
}

// Connect reaches a server and asks what it offers. ctx bounds only that.
// opts may be nil.
func Connect(ctx context.Context, t transport.Transport, opts *Options) (*Client, error) {
	c, err := newClient(t, opts)
	if err != nil {
		return nil, err
	}
	c.conn, err = t.Connect(ctx, transport.Peer{
		Info:         c.opts.Info,
		Capabilities: c.opts.capabilities(),
		Revision:     c.opts.Revision,
		Answer:       c.answerPeer,
		Notifier:     c.notifier(),
		Logger:       c.opts.Logger,
	})
	if err != nil {
		c.stop()
		return nil, fmt.Errorf("connecting: %w", err)
	}
	c.closeConn = sync.OnceValue(c.conn.Close)
	if _, err := c.Discover(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("connecting: %w", err), c.Close())
	}
	return c, nil
}

func newClient(t transport.Transport, opts *Options) (*Client, error) {
	c := &Client{core: &core{tools: newToolTable()}}
	if opts != nil {
		c.opts = *opts
	}
	if err := c.opts.settle(t); err != nil {
		return nil, err
	}
	var err error
	if c.capabilities, err = codec.Marshal(c.opts.capabilities()); err != nil {
		return nil, fmt.Errorf("the Extensions option: %w", err)
	}
	c.info = codec.MustMarshal(c.opts.Info)
	c.cache = newCache(&c.opts)
	c.handler = transport.Chain(transport.HandlerFunc(c.exchange), c.opts.Middleware...)
	c.open, c.stop = context.WithCancel(context.Background())
	return c, nil
}

// Using returns a client on the same connection whose requests have these
// options, in place of any that c has. It is cheap enough to make for one call:
//
//	res, err := c.Using(client.CallOptions{Progress: show}).CallTool(ctx, "index", args)
func (c *Client) Using(opts CallOptions) *Client {
	return &Client{core: c.core, call: opts}
}

// Close ends all calls and subscriptions, and closes the connection. It may be
// called more than once, and from a callback.
func (c *Client) Close() error {
	c.stop()
	for s := range c.subscriptions.Range {
		s.(*Subscription).Close()
	}
	return c.closeConn()
}

// Discover asks the server what it offers. Its answer replaces the one from
// [Connect], which Revision, ServerInfo, Capabilities and Instructions report.
func (c *Client) Discover(ctx context.Context) (*mcp.DiscoverResult, error) {
	var found description
	res, err := c.request(ctx, mcp.MethodDiscover, nil, &found.DiscoverResult)
	if err != nil {
		return nil, err
	}
	_ = codec.Unmarshal(res.ServerInfo, &found.info) // optional, and only for display
	c.server.Store(&found)
	result := found.DiscoverResult
	return &result, nil
}

// Revision returns the revision that client and server settled on.
func (c *Client) Revision() mcp.Revision {
	if versions := c.described().SupportedVersions; len(versions) > 0 {
		return versions[0]
	}
	return mcp.Latest
}

// ServerInfo returns the name and version that the server claims, if any.
func (c *Client) ServerInfo() mcp.Implementation { return c.described().info }

// Capabilities returns what the server offers. The caller must not change it.
func (c *Client) Capabilities() mcp.ServerCapabilities { return c.described().Capabilities }

// Instructions returns the server's advice to a model on how to use it.
func (c *Client) Instructions() string { return c.described().Instructions }

// described is empty for middleware that asks during Connect.
func (c *Client) described() *description {
	return cmp.Or(c.server.Load(), &undescribed)
}

var undescribed description
