// Package valkey is a [state.Store] on Valkey, or on Redis 7 or later: one node
// or a cluster, with or without TLS.
//
// A store with a maxmemory must have "maxmemory-policy noeviction". Any other policy
// drops records before their time, which could let a call run twice, so [Open]
// fails on it, and so does each [Store.Swap] that would create a record.
//
// Keys and channels start with "towpath:". Channels are common to all the numbered
// databases of a node; [state.Namespace] keeps those apart too.
package valkey

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/towpath-mcp/towpath/state"
)

// Options tune a [Store]. A zero field takes its default.
type Options struct {
	// Timeout bounds each operation, connecting included. The default is 2 s.
	Timeout time.Duration
	// MaxLogBytes bounds the entries of one log before its newest, which may be
	// larger. The default is 4 MiB.
	MaxLogBytes int
}

// A Store keeps the state of many replicas in one Valkey or Redis. While that is
// down or silent, operations fail with [state.ErrUnavailable]; they work again
// once it is back. A write that may have arrived is never sent again.
type Store struct {
	opts    Options
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup

	dialer *retrier      // nil if the client is the user's
	client valkey.Client // set once the dialer has succeeded; it reconnects by itself

	mu     sync.Mutex
	topics map[string]*topic
}

var (
	errClosed = errors.New("the store is closed")
	errEvicts = fmt.Errorf("%w: it would evict records when full; set its maxmemory-policy to noeviction", state.ErrFull)
)

// Open returns the store at a URL such as "redis://:password@host:6379/0". The
// schemes rediss and valkeys use TLS. Any one node of a cluster will do. The
// query may hold addr (more nodes) and write_timeout ([Options.Timeout]).
//
// Open fails on a bad URL, password, certificate or eviction policy, but not
// because the store is down.
func Open(url string) (*Store, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	s := New(nil, &Options{Timeout: config.ConnWriteTimeout})
	config.ConnWriteTimeout = s.opts.Timeout
	config.Dialer.Timeout = cmp.Or(config.Dialer.Timeout, s.opts.Timeout)
	config.DisableRetry = true
	config.DisableCache = true
	// A pipelining connection sees at once that it was closed, and outlives a caller's deadline.
	config.AlwaysPipelining = true
	// A node that went silent sends no redirection to its successor.
	config.ClusterOption.ShardsRefreshInterval = 5 * time.Second

	// There is no client before the first connection, which tells a node from a cluster.
	s.dialer = newRetrier()
	first := s.dialer.current.Load()
	s.workers.Go(func() {
		s.dialer.run(s.life, func() error {
			client, err := valkey.NewClient(config)
			if err == nil {
				s.client = client
			}
			return err
		})
	})
	if err = first.wait(s.life); err == nil {
		_, err = s.Swap(s.life, "", nil, nil, 0) // it changes nothing, and checks the policy
	}
	if misconfigured(err) {
		s.Close()
		return nil, fmt.Errorf("valkey: connecting to %s: %w", config.InitAddress[0], err)
	}
	return s, nil
}

// parseURL drops the parsers' errors, which quote the URL and so the password.
func parseURL(raw string) (valkey.ClientOption, error) {
	config, err := valkey.ParseURL(raw)
	// A bare "/", "?" or "#" in a password makes its first part pass for the host.
	if u, _ := url.Parse(raw); err != nil || u.Opaque != "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return config, errors.New("valkey: the URL must look like redis[s]://[user:password@]host[:port][/db], with the password percent-encoded")
	}
	if config.Sentinel.MasterSet != "" {
		return config, errors.New("valkey: Sentinel (master_set) is not supported")
	}
	return config, nil
}

// misconfigured reports whether waiting will not cure err.
func misconfigured(err error) bool {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return badCertificate || errors.Is(err, errEvicts) || replied(err, "WRONGPASS") || replied(err, "NOAUTH") || replied(err, "DB index")
}

func replied(err error, text string) bool {
	reply, ok := errors.AsType[*valkey.ValkeyError](err)
	return ok && strings.Contains(reply.Error(), text)
}

// New returns a store on a client that stays the caller's to close. opts may be nil.
//
// Leave the client's ConnLifetime zero: when a connection reaches it, valkey-go
// sends the unanswered commands again, writes included.
func New(client valkey.Client, opts *Options) *Store {
	s := &Store{client: client, topics: map[string]*topic{}}
	if opts != nil {
		s.opts = *opts
	}
	s.opts.Timeout = cmp.Or(s.opts.Timeout, 2*time.Second)
	s.opts.MaxLogBytes = cmp.Or(s.opts.MaxLogBytes, 4<<20)
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// Close ends all subscriptions, and the connections that [Open] made.
func (s *Store) Close() error {
	s.mu.Lock()
	s.end() // under the lock, so that no worker starts afterwards
	s.mu.Unlock()
	s.workers.Wait()
	if s.dialer != nil && s.client != nil {
		s.client.Close()
	}
	return nil
}

// do runs one operation within the timeout, and gives its error a meaning.
func (s *Store) do(ctx context.Context, op func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, s.opts.Timeout)
	defer cancel()
	var err error
	if s.life.Err() != nil {
		err = errClosed
	} else if s.dialer != nil {
		err = s.dialer.current.Load().wait(bounded)
	}
	if err == nil {
		err = op(bounded)
	}
	switch {
	case err == nil:
		return nil
	case valkey.IsValkeyNil(err):
		return state.ErrNotFound
	case replied(err, "OOM command not allowed"):
		return fmt.Errorf("%w: it has reached its maxmemory", state.ErrFull)
	case replied(err, "EVICTS"):
		return errEvicts
	case ctx.Err() != nil:
		return ctx.Err()
	case bounded.Err() != nil:
		return fmt.Errorf("%w: no answer in %v (valkey.Options.Timeout)", state.ErrUnavailable, s.opts.Timeout)
	}
	// The cause is not wrapped: it may be the context error of another caller who shared the dial.
	return fmt.Errorf("%w: %s", state.ErrUnavailable, err.Error())
}
