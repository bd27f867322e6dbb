package dial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const supportedVersions = "supportedVersions"

// CheckPin refuses a pinned revision that Towpath does not speak.
func CheckPin(self transport.Peer) error {
	if self.Revision == "" || slices.Contains(mcp.Revisions(), self.Revision) {
		return nil
	}
	return fmt.Errorf("this client speaks only %q, so for it %w", mcp.Revisions(), &transport.RevisionError{Wanted: self.Revision})
}

// Probe asks for server/discover, and returns link such that it has the answer
// ready for the client. If that is not modern, and the revision is not pinned,
// it returns instead the revision to offer in initialize. isAnswer tells an error
// that is the server's view of the request from one that says nothing of its age.
func Probe(ctx context.Context, link Link, self transport.Peer, isAnswer func(error) bool) (_ Link, offer mcp.Revision, err error) {
	req := &transport.Request{ID: jsonrpc.IntID(1), Method: mcp.MethodDiscover}
	req.Meta.Revision, req.Meta.ClientInfo = mcp.Latest, codec.MustMarshal(self.Info)
	if req.Meta.ClientCapabilities, err = codec.Marshal(self.Capabilities); err != nil {
		return nil, "", fmt.Errorf("encoding the client's capabilities: %w", err)
	}
	res, err := link.Handle(ctx, req, transport.Discard)
	if slices.Contains(Supported(err), mcp.Latest) { // as when replicas differ during a deploy
		res, err = link.Handle(ctx, req, transport.Discard)
	}
	var supported []mcp.Revision
	switch {
	case err == nil:
		if supported = versions(&res); slices.Contains(supported, mcp.Latest) {
			p := &probed{Link: link}
			p.first.Store(&res)
			return p, "", nil
		}
	case !isAnswer(err), HasCode(err, mcp.CodeHeaderMismatch, mcp.CodeMissingCapability, mcp.CodeUnavailable, mcp.CodeInsufficientScope):
		return nil, "", err
	default:
		supported = Supported(err)
	}
	if self.Revision == "" {
		for _, offer := range mcp.Revisions()[1:] {
			if slices.Contains(supported, offer) || len(supported) == 0 && !HasCode(err, mcp.CodeUnsupportedRevision) {
				return nil, offer, nil
			}
		}
	}
	return nil, "", Mismatch(self.Revision, supported, err)
}

// Mismatch returns a [*transport.RevisionError], with the refusal that led to it, if any.
func Mismatch(pinned mcp.Revision, supported []mcp.Revision, cause error) error {
	err := &transport.RevisionError{Wanted: pinned, Supported: supported}
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// Supported returns the revisions that a server's refusal lists.
func Supported(err error) []mcp.Revision {
	var data mcp.UnsupportedRevisionData
	if wire, ok := errors.AsType[*jsonrpc.Error](err); !ok || codec.Unmarshal(wire.Data, &data) != nil {
		return nil
	}
	return data.Supported
}

func versions(discovered *transport.Result) (list []mcp.Revision) {
	if codec.Unmarshal(discovered.Body.Get(supportedVersions), &list) != nil {
		return nil
	}
	return list
}

// A probed link gives its first server/discover the probe's result, and in each
// names the revision in use first.
type probed struct {
	Link
	first atomic.Pointer[transport.Result]
}

func (p *probed) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
	if req.Method != mcp.MethodDiscover {
		return p.Link.Handle(ctx, req, n)
	}
	if first := p.first.Swap(nil); first != nil {
		res = *first
	} else if res, err = p.Link.Handle(ctx, req, n); err != nil {
		return res, err
	}
	list := versions(&res)
	if i := slices.Index(list, mcp.Latest); i > 0 {
		list = slices.Insert(slices.Delete(list, i, i+1), 0, mcp.Latest)
		res.Body = res.Body.With(supportedVersions, codec.MustMarshal(list))
	}
	return res, nil
}
