//go:build !unix

package stdio

import "os"

// takeStdout returns standard output, and points os.Stdout at standard error.
func takeStdout() (out *os.File, restore func(), err error) {
	out, os.Stdout = os.Stdout, os.Stderr
	return out, func() { os.Stdout = out }, nil
}
