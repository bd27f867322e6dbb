//go:build unix

package stdio

import (
	"os"

	"golang.org/x/sys/unix"
)

// takeStdout returns the only way to standard output. The descriptor itself is
// redirected, which also covers loggers made earlier, C code and child processes.
func takeStdout() (out *os.File, restore func(), err error) {
	stdout := os.Stdout.Fd()
	private, err := unix.FcntlInt(stdout, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	out = os.NewFile(uintptr(private), "stdout")
	if err := unix.Dup2(int(os.Stderr.Fd()), int(stdout)); err != nil {
		out.Close()
		return nil, nil, err
	}
	return out, func() {
		_ = unix.Dup2(private, int(stdout)) // at worst, output stays on standard error
		out.Close()
	}, nil
}
