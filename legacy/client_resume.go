package legacy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/dialhttp"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	maxResumeFailures = 6 // in a row
	minResumeDelay    = 10 * time.Millisecond
	// standingHeadStart is how long a new session waits for its standing stream,
	// since servers drop what they have to say before it is open.
	standingHeadStart = 200 * time.Millisecond
)

var (
	errNotAStream = errors.New("the answer to GET is not an event stream")
	errGap        = errors.New("the server's stream of announcements had a gap")
)

// follow is [dialhttp.Exchange.Await] for a stream that can be resumed.
func (w *httpWire) follow(ctx context.Context, x *dialhttp.Exchange, id jsonrpc.ID, at *sse.Cursor) (jsonrpc.Message, error) {
	route := func(m jsonrpc.Message) error {
		w.mux.Route(id, m)
		return nil
	}
	response, err := x.Await(id, at, route)
	for failures := 0; dial.Transient(err) && at.LastID != "" && failures < maxResumeFailures; {
		select {
		case <-time.After(max(at.Retry, minResumeDelay, dial.Backoff(failures))):
		case <-ctx.Done():
			return response, ctx.Err()
		case <-w.mux.Context().Done():
			return response, dial.Lost(w.mux.Err())
		}
		before, began := at.LastID, time.Now()
		x := w.endpoint.Start(ctx, http.MethodGet, http.Header{headerLastEventID: {at.LastID}})
		refusal := w.get(x)
		if failures++; refusal == nil {
			// A server that has its clients poll may have nothing new for a long time.
			if response, err = x.Await(id, at, route); at.LastID != before || at.Retry > 0 || time.Since(began) > dial.Patience {
				failures = 0
			}
		}
		if x.Close(); ctx.Err() != nil && err != nil {
			return response, ctx.Err()
		}
		if refusal != nil { // as text: neither its status nor its code is that of the request
			if err = dial.Lost(fmt.Errorf("resuming the stream: %s", refusal.Error())); !dial.Transient(refusal) {
				break
			}
		}
	}
	return response, err
}

// get opens a stream.
func (w *httpWire) get(x *dialhttp.Exchange) error {
	switch err := w.do(x); {
	case dialhttp.Status(err) == http.StatusConflict: // the server has yet to notice that the last one broke
		return dial.NotSent(err)
	case err == nil && !x.IsStream():
		return errNotAStream
	default:
		return err
	}
}

// A standingStream is the GET stream, on which a server says what belongs to no request.
type standingStream struct {
	wire     *httpWire
	listens  *clientListens
	answered chan struct{} // closed after the first GET
	absent   atomic.Bool   // the server has no such stream
}

func openStanding(w *httpWire, listens *clientListens) *standingStream {
	s := &standingStream{wire: w, listens: listens, answered: make(chan struct{})}
	w.mux.Go(s.keep)
	dial.Within(s.answered, standingHeadStart)
	return s
}

// expected reports whether announcements can come. Some servers send no headers before the first.
func (s *standingStream) expected(ctx context.Context) bool {
	select {
	case <-s.answered:
	case <-time.After(dial.Patience):
	case <-ctx.Done():
	}
	return !s.absent.Load()
}

// keep keeps the stream open for as long as the session lasts.
func (s *standingStream) keep() {
	w, ctx := s.wire, s.wire.mux.Context()
	answered := sync.OnceFunc(func() { close(s.answered) })
	var at sse.Cursor
	var err error
	for failures, existed := 0, false; dial.Sleep(ctx, max(at.Retry, dial.Backoff(failures))) == nil; failures++ {
		if dialhttp.Status(err) != 0 && !dial.Transient(err) && len(s.listens.all()) == 0 {
			continue // after a refusal such as a 401, only a listen is reason to ask again
		}
		first, began := failures == 0, time.Now()
		x := w.endpoint.Start(ctx, http.MethodGet, nil)
		if err = w.get(x); existed && w.session.Load() != nil { // at first, a 404 only means that there is no GET
			err = endIfForgotten(w.mux, err)
		}
		s.absent.Store(!existed && (errors.Is(err, errNotAStream) || isRefusal(err) || dialhttp.Status(err) == http.StatusNotImplemented))
		if answered(); !first && (err == nil || s.absent.Load()) {
			for _, l := range s.listens.all() { // each is opened again, which tells its application
				l.Finish(transport.Result{}, dial.Lost(errGap))
			}
		}
		if err == nil {
			existed, at.LastID = true, ""
			_, err = w.follow(ctx, x, jsonrpc.ID{}, &at)
		}
		if x.Close(); s.absent.Load() {
			return
		}
		if !dial.Transient(err) && ctx.Err() == nil {
			w.mux.Peer.Logger.Warn("mcp: cannot hear the server's announcements", "error", err)
		}
		if time.Since(began) > dial.StableAfter {
			failures = 0
		}
	}
}
