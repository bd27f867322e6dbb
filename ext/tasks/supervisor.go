package tasks

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// A supervisor keeps a job and its record in step. Each write says all that
// should be so, and one that fails is simply made again at the next beat.
type supervisor struct {
	*job
	id, key string
	own     context.Context // does not end with the handler's
	asked   *round          // until it is answered
	ending  *ending
}

func (s *supervisor) create(rec *record) error {
	data, err := rec.encode()
	if err == nil {
		err = s.renew()
	}
	if err == nil {
		err = s.set(s.key, data, s.runner.opts.TTL)
	}
	return err
}

func (s *supervisor) renew() error { return s.set(leaseKey(s.key), []byte("held"), leaseTTL) }

func (s *supervisor) set(key string, value []byte, ttl time.Duration) error {
	ctx, cancel := context.WithTimeout(s.own, storeTimeout)
	defer cancel()
	return s.runner.server.Store().Set(ctx, key, value, ttl)
}

func (s *supervisor) run() {
	s.supervise()
	s.cancel()
	s.runner.supervisors.Done()
	<-s.finished // a handler that ignores its context keeps its place, but does not hold up Shutdown
	s.runner.release(s.req.Principal.Key())
}

func (s *supervisor) supervise() {
	woken := make(chan string, 1)
	defer s.runner.watch(s.own, s.req, s.id, woken)()
	beats := time.NewTicker(min(beat, s.runner.opts.TTL/4))
	defer beats.Stop()
	for finished := s.finished; ; {
		select {
		case <-woken:
		case <-beats.C:
			_ = s.renew() // step meets the same fault
		case asked := <-s.questions:
			s.asked = &asked
		case <-finished:
			finished, s.ending = nil, s.outcome()
		case <-s.runner.abandoned.Done():
			select {
			case <-s.finished:
				s.ending = s.outcome()
			default:
				s.ending = interrupted("the server shut down before it finished")
			}
			s.step() // if this fails, the lease runs out
			return
		}
		if s.step() {
			return
		}
	}
}

func (s *supervisor) outcome() *ending {
	if s.err != nil {
		wire, _ := transport.WireError(s.err)
		if !json.Valid(wire.Data) { // or else the record could never be written
			wire = &jsonrpc.Error{Code: wire.Code, Message: wire.Message}
		}
		return &ending{err: wire}
	}
	return &ending{result: s.res.Message(s.req).Result.JSON(), isError: string(s.res.Body.Get("isError")) == "true"}
}

// step writes what the job has to say, tells it what the client said, and
// reports whether the task is over.
func (s *supervisor) step() (over bool) {
	rec, err := s.runner.change(s.own, s.key, s.edit)
	switch {
	case errors.Is(err, state.ErrNotFound):
		return true
	case err != nil:
		s.runner.opts.Logger.WarnContext(s.own, "cannot update a task", "tool", s.req.Name, "error", err)
		if s.ending != nil && errors.Is(err, state.ErrFull) {
			s.ending = interrupted("the store had no room for its result")
		}
		return false
	case rec.Cancel:
		s.cancel()
	case s.asked != nil && rec.Task.Status == Working:
		s.asked = nil
		s.answers <- rec.Answers
	}
	return rec.Task.Status.Final()
}

func (s *supervisor) edit(rec *record) bool {
	t, progress := &rec.Task, s.progress.Load()
	switch {
	case s.ending != nil:
		t.Meta.Progress = progress
		return s.ending.apply(rec)
	case s.asked != nil && rec.Round < s.asked.number:
		rec.Round, rec.Answers = s.asked.number, nil
		t.Status, t.InputRequests = InputRequired, s.asked.requests
		return true
	case progress != nil && (t.Meta.Progress == nil || *t.Meta.Progress != *progress) && time.Since(t.LastUpdatedAt) >= beat/2:
		t.Meta.Progress, t.StatusMessage = progress, progress.Message
		return true
	}
	return t.Status == Working && time.Since(t.LastUpdatedAt) >= s.runner.opts.TTL/2
}
