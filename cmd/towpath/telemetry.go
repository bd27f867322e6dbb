package main

import "github.com/towpath-mcp/towpath/transport"

// observed returns the bridge's handler. Trace context passes through it in _meta.
func (a *app) observed(h transport.Handler) transport.Handler { return h }
