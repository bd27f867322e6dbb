//go:build unix

package stdio

import (
	"os/exec"
	"syscall"
)

// A processTree is a process group. It may be empty, so a signal may fail.
type processTree int

func startTree(cmd *exec.Cmd) (processTree, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	return processTree(cmd.Process.Pid), nil
}

func (t processTree) terminate() { _ = syscall.Kill(-int(t), syscall.SIGTERM) }

// kill is the last use of t.
func (t processTree) kill() { _ = syscall.Kill(-int(t), syscall.SIGKILL) }
