package streamablehttp

import (
	"bytes"
	"io"
	"net/http"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/legacyserver"
)

// IsLegacy reports whether r comes from a client of a revision before
// 2026-07-28. It reads up to 16 MiB of a POST's body, and puts that back.
func IsLegacy(r *http.Request) bool {
	if r.Method != http.MethodPost {
		return r.Method == http.MethodGet || r.Method == http.MethodDelete
	}
	body, _ := io.ReadAll(io.LimitReader(r.Body, edge.DefaultMaxMessageBytes)) // the next reader meets the same error
	unread(r, body)
	in := edge.Parse(body, 0)
	return legacyserver.Claims(r.Header, &in)
}

func unread(r *http.Request, body []byte) {
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), r.Body), r.Body}
}

// MountSSE serves the HTTP+SSE transport of 2024-11-05 at /events and /message.
func (h *Handler) MountSSE(mux interface{ Handle(string, http.Handler) }) {
	sse := h.SSE("message")
	mux.Handle("/events", sse)
	mux.Handle("/message", sse)
}

// SSE returns a handler of the HTTP+SSE transport, with the guards of h. GET
// opens the stream, which tells the client to POST to messageURL, where the
// handler must be mounted too. A relative URL survives any path prefix, and an
// empty one is the stream's own.
func (h *Handler) SSE(messageURL string) http.Handler {
	return h.guarded(func(_ http.ResponseWriter, r *edge.Reply) error {
		if r.Request.Method == http.MethodGet {
			// Replies cannot wait for a slow client, so they get room for a whole message.
			r.QueueLimit = h.opts.MaxMessageBytes
			return h.legacy.ServeEvents(r, messageURL)
		} else if r.Request.Method != http.MethodPost || r.Request.URL.RawQuery == "" {
			return r.NotAllowed(http.MethodGet) // a client that tries Streamable HTTP first falls back on this
		} else if _, err := h.read(r); err != nil {
			return err
		}
		return h.legacy.ServeMessage(r)
	})
}
