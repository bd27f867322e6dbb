//go:build unix

package stdio

import (
	"os/exec"
	"sync/atomic"
	"syscall"
)

// A processTree is a process group.
type processTree struct {
	id       int
	released atomic.Bool // the id may be another's by now
}

func startTree(cmd *exec.Cmd) (*processTree, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &processTree{id: cmd.Process.Pid}, nil
}

func (t *processTree) terminate() { t.signal(syscall.SIGTERM) }

func (t *processTree) kill() { t.signal(syscall.SIGKILL) }

func (t *processTree) release() { t.released.Store(true) }

func (t *processTree) signal(s syscall.Signal) {
	if !t.released.Load() {
		_ = syscall.Kill(-t.id, s) // the group may be empty
	}
}
