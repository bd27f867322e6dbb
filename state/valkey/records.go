package valkey

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/state/internal/contract"
)

// The prefixes keep the three kinds of name apart, and carry the layout's version.
const (
	valuePrefix = "towpath:v1:value:"
	logPrefix   = "towpath:v1:log:"
	topicPrefix = "towpath:v1:topic:"
)

// Each script touches one key, so it runs on any cluster. Its first write is the
// one that a full store refuses, so it happens wholly or not at all.
var (
	// Values are never empty, so "" stands for none. The policy is asked of the very
	// node that takes the record. One that does not allow INFO is trusted.
	swapScript = valkey.NewLuaScript(`
local key, prev, value, ttl = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if (redis.call('GET', key) or '') ~= prev then return 0 end
local info = prev == '' and redis.pcall('INFO', 'memory')
if type(info) == 'string' and info:find('\nmaxmemory:[1-9]') and not info:find('maxmemory_policy:noeviction', 1, true) then
	return redis.error_reply('EVICTS records')
end
if value == '' then redis.call('DEL', key) else redis.call('SET', key, value, 'PX', ttl) end
return 1`)

	// A log is a hash: each entry under its number, beside first, last and size.
	appendScript = valkey.NewLuaScript(`
local key, data, ttl, limit, overhead = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), 48
local last = redis.call('HINCRBY', key, 'last', 1)
local head = redis.call('HMGET', key, 'first', 'size')
local first, size = tonumber(head[1] or 1), tonumber(head[2] or 0)
while first < last and size > limit do
	size = size - redis.call('HSTRLEN', key, first) - overhead
	redis.call('HDEL', key, first)
	first = first + 1
end
redis.call('HSET', key, last, data, 'first', first, 'size', size + #data + overhead)
redis.call('PEXPIRE', key, ttl)
return last`)

	readScript = valkey.NewLuaScript(`
local key, after = KEYS[1], tonumber(ARGV[1])
local head = redis.call('HMGET', key, 'first', 'last')
local first, last = tonumber(head[1] or 1), tonumber(head[2] or 0)
if after > last or after + 1 < first then return false end
local entries = {}
for n = after + 1, last do entries[n - after] = redis.call('HGET', key, n) end
return entries`)
)

// millis is at least 1, since the store refuses an expiry of 0.
func millis(ttl time.Duration) int64 { return max(ttl.Milliseconds(), 1) }

// run executes a script on one key.
func (s *Store) run(ctx context.Context, script *valkey.Lua, key string, args ...string) (reply valkey.ValkeyMessage, err error) {
	err = s.do(ctx, func(ctx context.Context) error {
		reply, err = script.Exec(ctx, s.client, []string{key}, args).ToMessage()
		return err
	})
	return reply, err
}

// Get implements [state.KV].
func (s *Store) Get(ctx context.Context, key string) (value []byte, err error) {
	err = s.do(ctx, func(ctx context.Context) error {
		value, err = s.client.Do(ctx, s.client.B().Get().Key(valuePrefix+key).Build()).AsBytes()
		return err
	})
	return value, err
}

// Set implements [state.KV].
func (s *Store) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if err := contract.Value(value, ttl); err != nil {
		return err
	}
	return s.do(ctx, func(ctx context.Context) error {
		// The value is copied, here as elsewhere: a command stays queued after its caller gave up.
		return s.client.Do(ctx, s.client.B().Set().Key(valuePrefix+key).Value(string(value)).PxMilliseconds(millis(ttl)).Build()).Error()
	})
}

// Swap implements [state.KV].
func (s *Store) Swap(ctx context.Context, key string, prev, next []byte, ttl time.Duration) (bool, error) {
	if err := contract.Value(next, ttl); next != nil && err != nil {
		return false, err
	}
	reply, err := s.run(ctx, swapScript, valuePrefix+key, string(prev), string(next), strconv.FormatInt(millis(ttl), 10))
	if err != nil {
		return false, err
	}
	return reply.AsBool()
}

// Append implements [state.Log].
func (s *Store) Append(ctx context.Context, log string, data []byte, ttl time.Duration) (uint64, error) {
	if err := contract.TTL(ttl); err != nil {
		return 0, err
	}
	reply, err := s.run(ctx, appendScript, logPrefix+log, string(data), strconv.FormatInt(millis(ttl), 10), strconv.Itoa(s.opts.MaxLogBytes))
	if err != nil {
		return 0, err
	}
	return reply.AsUint64()
}

// Read implements [state.Log].
func (s *Store) Read(ctx context.Context, log string, after uint64) ([][]byte, error) {
	reply, err := s.run(ctx, readScript, logPrefix+log, strconv.FormatUint(after, 10))
	if errors.Is(err, state.ErrNotFound) {
		return nil, state.ErrTrimmed
	} else if err != nil {
		return nil, err
	}
	texts, err := reply.AsStrSlice()
	entries := make([][]byte, len(texts))
	for i, text := range texts {
		entries[i] = []byte(text)
	}
	return entries, err
}
