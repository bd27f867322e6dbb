package auth

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const lockPollInterval = 20 * time.Millisecond

// NewFileStore returns a store that keeps each record in a file of dir, which
// is created when the first one is saved. Files have mode 0600 and are replaced
// atomically, and any number of processes may share them.
func NewFileStore(dir string) Store { return fileStore(dir) }

type fileStore string

// path digests the key, whose parts a server chose.
func (dir fileStore) path(key StoreKey) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%+q %+q %+q", key.Issuer, key.Resource, key.ClientID))
	return filepath.Join(string(dir), fmt.Sprintf("%x.json", digest[:16]))
}

func (dir fileStore) Load(ctx context.Context, key StoreKey) ([]byte, error) {
	path := dir.path(key)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil // and leave no lock file behind
	}
	// Windows cannot replace a file that is being read.
	lock := flock.New(path + ".lock")
	if _, err := lock.TryRLockContext(ctx, lockPollInterval); err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	defer lock.Close()
	return readIfExists(path)
}

func (dir fileStore) Update(ctx context.Context, key StoreKey, change func([]byte) ([]byte, error)) error {
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return err
	}
	path := dir.path(key)
	lock := flock.New(path + ".lock")
	if _, err := lock.TryLockContext(ctx, lockPollInterval); err != nil {
		return fmt.Errorf("locking %s: %w", path, err)
	}
	defer lock.Close()
	old, err := readIfExists(path)
	if err != nil {
		return err
	}
	data, err := change(old)
	switch {
	case err != nil:
		return err
	case data == nil && old != nil:
		return os.Remove(path)
	case bytes.Equal(old, data):
		return nil
	}
	return replaceFile(path, data)
}

func readIfExists(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// replaceFile needs the lock. With it one temporary name will do, so crashes
// leave no growing heap of old secrets.
func replaceFile(path string, data []byte) error {
	temp := path + ".new"
	_ = os.Remove(temp) // if it stays, OpenFile says so
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	return os.Rename(temp, path)
}
