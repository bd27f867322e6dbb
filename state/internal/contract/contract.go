// Package contract checks the arguments that every store refuses alike.
package contract

import (
	"errors"
	"fmt"
	"time"
)

// Value checks a value that is about to be stored.
func Value(value []byte, ttl time.Duration) error {
	if len(value) == 0 {
		return errors.New("state: a value must not be empty")
	}
	return TTL(ttl)
}

// TTL checks a time to live.
func TTL(ttl time.Duration) error {
	if ttl <= 0 {
		return fmt.Errorf("state: ttl must be positive, not %v", ttl)
	}
	return nil
}
