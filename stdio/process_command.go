package stdio

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// basicEnv names what a child inherits under CleanEnv.
var basicEnv = []string{
	"HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
	"APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE",
	"PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE",
}

// command returns the child's command, not yet started.
func (t *Transport) command() (*exec.Cmd, error) {
	if t.Command == "" {
		return nil, errors.New("the transport has no Command")
	}
	path, err := t.findProgram()
	if err != nil {
		return nil, fmt.Errorf("starting the server: %w", err)
	}
	cmd := exec.Command(path, t.Args...)
	cmd.Dir = t.Dir
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(entry string) bool {
		name, _ := cutEnv(entry)
		return t.CleanEnv && !slices.Contains(basicEnv, name)
	})
	for _, change := range t.Env {
		changed, _ := cutEnv(change)
		cmd.Env = slices.DeleteFunc(cmd.Env, func(entry string) bool {
			name, _ := cutEnv(entry)
			return name == changed
		})
		if strings.Contains(change, "=") {
			cmd.Env = append(cmd.Env, change)
		}
	}
	return cmd, nil
}

// findProgram resolves Command as a shell in Dir with Env would, PATHEXT included.
func (t *Transport) findProgram() (string, error) {
	if filepath.IsAbs(t.Command) {
		return exec.LookPath(t.Command)
	}
	if strings.ContainsAny(t.Command, "/"+string(os.PathSeparator)) {
		path, err := filepath.Abs(filepath.Join(t.Dir, t.Command))
		if err != nil {
			return "", err
		}
		return exec.LookPath(path)
	}
	for _, entry := range slices.Backward(t.Env) {
		if name, dirs := cutEnv(entry); name == "PATH" {
			for _, dir := range filepath.SplitList(dirs) {
				if path, err := exec.LookPath(filepath.Join(dir, t.Command)); err == nil && filepath.IsAbs(dir) {
					return path, nil
				}
			}
			break
		}
	}
	return exec.LookPath(t.Command)
}

func cutEnv(entry string) (name, value string) {
	name, value, _ = strings.Cut(entry, "=")
	if runtime.GOOS == "windows" {
		name = strings.ToUpper(name)
	}
	return name, value
}
