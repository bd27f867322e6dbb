package tasks

import (
	"context"
	"errors"
	"time"

	"github.com/towpath-mcp/towpath/state"
)

// A supervisor keeps a job and its record in step. Each write says all that
// should be so, and one that fails is simply made again at the next beat.
type supervisor struct {
	*job
	asked  *round // until it is answered
	ending *ending
}

func (s *supervisor) run(ctx context.Context) {
	woken := make(chan string, 1)
	defer s.watch(ctx, s.req, s.id, woken)()
	beats := time.NewTicker(min(beat, s.opts.TTL/4))
	defer beats.Stop()
	for finished := s.finished; ; {
		select {
		case <-woken:
		case <-beats.C:
			_ = s.renew(ctx) // step meets the same fault
		case asked := <-s.questions:
			s.asked = &asked
		case <-finished:
			finished, s.ending = nil, s.outcome
		case <-s.abandoned.Done():
			select {
			case <-s.finished:
				s.ending = s.outcome
			default:
				s.ending = interrupted("the server shut down before it finished")
			}
			s.step(ctx) // if this fails, the lease runs out
			return
		}
		if s.step(ctx) {
			return
		}
	}
}

// step writes what the job has to say, tells it what the client said, and
// reports whether the task is over.
func (s *supervisor) step(ctx context.Context) (over bool) {
	rec, err := s.change(ctx, s.key, s.edit)
	switch {
	case errors.Is(err, state.ErrNotFound):
		return true
	case err != nil:
		s.opts.Logger.WarnContext(ctx, "cannot update a task", "tool", s.req.Name, "error", err)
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
	return t.Status == Working && time.Since(t.LastUpdatedAt) >= s.opts.TTL/2
}
