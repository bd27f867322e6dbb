package legacy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/dialhttp"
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

var errNotAStream = errors.New("the answer to GET is not an event stream")

// follow is [dialhttp.Exchange.Await] for a stream that can be resumed.
func (c *httpChannel) follow(ctx context.Context, x *dialhttp.Exchange, id jsonrpc.ID, each func(jsonrpc.Message) error) (jsonrpc.Message, error) {
	var at dialhttp.Cursor
	response, err := x.Await(id, &at, each)
	var retry time.Duration
	for failures := 0; dial.Transient(err) && at.LastID != "" && failures < maxResumeFailures; {
		if at.Retry >= 0 {
			retry = at.Retry
		}
		if err := c.pause(ctx, max(retry, minResumeDelay, dial.Backoff(failures))); err != nil {
			return response, err
		}
		before, began := at.LastID, time.Now()
		var open bool
		response, open, err = c.resume(ctx, id, &at, each)
		// A server that has its clients poll says when to come back.
		if failures++; open && (at.LastID != before || at.Retry >= 0 || time.Since(began) > dial.Patience) {
			failures = 0
		}
		if !open && ctx.Err() == nil && !errors.Is(err, transport.ErrClosed) {
			// As text: neither its status nor its mark is that of the request.
			lost := dial.Lost(fmt.Errorf("resuming the stream: %s", err.Error()))
			if !dial.Transient(err) && dialhttp.Status(err) != http.StatusConflict {
				return response, lost
			}
			err = lost
		}
	}
	return response, err
}

// pause waits for d, unless the call or the session ends.
func (c *httpChannel) pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.Context().Done():
		if errors.Is(c.Err(), transport.ErrClosed) {
			return transport.ErrClosed
		}
		return dial.Lost(errors.New(c.Err().Error())) // not ErrStale, which means that nothing ran
	}
}

func (c *httpChannel) resume(ctx context.Context, id jsonrpc.ID, at *dialhttp.Cursor, each func(jsonrpc.Message) error) (_ jsonrpc.Message, open bool, _ error) {
	x := c.endpoint.Start(ctx, http.MethodGet, http.Header{headerLastEventID: {at.LastID}})
	defer x.Close()
	if err := c.get(x); err != nil {
		return jsonrpc.Message{}, false, err
	}
	response, err := x.Await(id, at, each)
	return response, true, err
}

func (c *httpChannel) get(x *dialhttp.Exchange) error {
	err := c.do(x)
	if err == nil && !x.IsStream() {
		return errNotAStream
	}
	return err
}

// A standingStream is one try at the GET stream, on which a server says what
// belongs to no request.
type standingStream struct {
	wanted   chan struct{} // a listen asks for the try to start now
	answered chan struct{} // closed when err and absent are set
	err      error
	absent   bool // the server has no such stream
	alive    context.Context
	end      context.CancelCauseFunc
}

func (c *httpChannel) nextStanding() *standingStream {
	s := &standingStream{wanted: make(chan struct{}, 1), answered: make(chan struct{})}
	s.alive, s.end = context.WithCancelCause(c.Context())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.standing = s
	return s
}

func (c *httpChannel) openStanding(ctx context.Context) {
	first := c.nextStanding()
	c.Go(func() { c.keepStanding(first) })
	select {
	case <-first.answered:
	case <-time.After(standingHeadStart):
	case <-ctx.Done():
	}
}

// keepStanding keeps the stream open for as long as the session lasts.
func (c *httpChannel) keepStanding(s *standingStream) {
	existed := false
	for failures := 1; ; failures++ {
		began := time.Now()
		err := c.readStanding(s, existed)
		if s.absent {
			return
		}
		if existed = existed || s.err == nil; time.Since(began) > 10*time.Second {
			failures = 1
		}
		// After a refusal such as a 401, only a listen is reason to ask again.
		var again <-chan time.Time
		if s.err == nil || dial.Transient(err) || dialhttp.Status(err) == http.StatusConflict {
			again = time.After(dial.Backoff(failures))
		}
		lost := s
		s = c.nextStanding()
		lost.end(err)
		select {
		case <-again:
		case <-s.wanted:
		case <-c.Context().Done():
			return
		}
	}
}

func (c *httpChannel) readStanding(s *standingStream, existed bool) error {
	x := c.endpoint.Start(c.Context(), http.MethodGet, nil)
	defer x.Close()
	s.err = c.get(x)
	switch status := dialhttp.Status(s.err); {
	case existed && c.session.Load() != nil && isSessionGone(s.err):
		c.End(dial.ErrStale)
	case status == http.StatusConflict: // the server has yet to notice that the last one broke
		s.err = dial.NotSent(s.err)
	case errors.Is(s.err, errNotAStream) || dialhttp.IsAnswer(s.err) || status == http.StatusNotImplemented:
		s.absent = true
	}
	if close(s.answered); s.err != nil {
		return s.err
	}
	_, err := c.follow(c.Context(), x, jsonrpc.ID{}, func(m jsonrpc.Message) error {
		c.route(c.Context(), m)
		return nil
	})
	return err
}

func (c *httpChannel) watch(ctx context.Context) (context.Context, bool, error) {
	c.mu.Lock()
	s := c.standing
	c.mu.Unlock()
	select {
	case s.wanted <- struct{}{}:
	default:
	}
	select {
	case <-s.answered:
		if c.Err() == nil && (s.err == nil || s.absent) {
			return s.alive, !s.absent, nil
		}
	case <-time.After(dial.Patience): // some servers send no headers before the first event
		return s.alive, true, nil
	case <-ctx.Done():
		return nil, false, ctx.Err()
	case <-c.Context().Done():
	}
	if err := c.Err(); err != nil {
		return nil, false, dial.NotSent(err)
	}
	return nil, false, s.err
}
