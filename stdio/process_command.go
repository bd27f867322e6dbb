package stdio

import (
	"errors"
	"fmt"
	"maps"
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
	env := map[string]string{} // entries by name
	for i, entries := range [][]string{cmd.Environ(), t.Env} {
		for _, entry := range entries {
			if name, _ := cutEnv(entry); !strings.Contains(entry, "=") {
				delete(env, name)
			} else if inherited := i == 0; !inherited || !t.CleanEnv || slices.Contains(basicEnv, name) {
				env[name] = entry
			}
		}
	}
	cmd.Env = slices.AppendSeq([]string{}, maps.Values(env)) // nil would inherit everything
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
