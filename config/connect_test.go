package config_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A slow transport takes a while to connect, and counts its open connections.
type slow struct {
	delay time.Duration
	open  atomic.Int32
	self  transport.Peer
}

type countedConn struct {
	transport.Conn
	open *atomic.Int32
}

func (c countedConn) Close() error {
	c.open.Add(-1)
	return c.Conn.Close()
}

func (s *slow) Connect(ctx context.Context, self transport.Peer) (transport.Conn, error) {
	select {
	case <-time.After(s.delay):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.self = self
	s.open.Add(1)
	conn, err := (&transport.InProcess{Handler: server.New("s", "1", nil)}).Connect(ctx, self)
	return countedConn{conn, &s.open}, err
}

func TestAServerThatFailsOrHangsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken, quick := errors.New("broken"), &slow{delay: time.Second}
		servers := []config.Server{
			{Name: "hangs", Transport: &slow{delay: time.Hour}}, {Name: "slow", Transport: &slow{delay: 2 * time.Second}},
			{Name: "off", Err: config.ErrDisabled}, {Name: "broken", Err: broken}, {Name: "quick", Transport: quick},
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		options := func(name string) *client.Options {
			return &client.Options{Info: mcp.Implementation{Name: "for " + name}}
		}
		start, after, got := time.Now(), map[string]time.Duration{}, map[string]config.Connection{}
		for c := range config.Connect(ctx, servers, options) {
			after[c.Name], got[c.Name] = time.Since(start), c
		}
		assert.Equal(t, map[string]time.Duration{"broken": 0, "quick": time.Second, "slow": 2 * time.Second, "hangs": time.Minute}, after)
		assert.ErrorIs(t, got["broken"].Err, broken)
		assert.ErrorIs(t, got["hangs"].Err, context.DeadlineExceeded)
		assert.ErrorContains(t, got["hangs"].Err, `server "hangs"`)
		assert.Equal(t, "for quick", quick.self.Info.Name)
		for _, name := range []string{"quick", "slow"} {
			_, err := client.Collect(got[name].Client.Tools(t.Context()))
			require.NoError(t, errors.Join(err, got[name].Client.Close()), "a client outlives ctx")
		}
	})
}

func TestLeavingTheLoopAbandonsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, unseen := &slow{}, &slow{delay: time.Second}
		servers := []config.Server{{Transport: first}, {Transport: unseen}, {Transport: &slow{delay: time.Hour}}}
		for c := range config.Connect(t.Context(), servers, nil) {
			t.Cleanup(func() { c.Client.Close() })
			time.Sleep(time.Minute)
			break
		}
		assert.EqualValues(t, 1, first.open.Load())
		assert.Zero(t, unseen.open.Load())
	})
}
