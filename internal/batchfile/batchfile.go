// Package batchfile starts the .cmd and .bat files of Windows, such as npx,
// whose arguments cmd.exe would otherwise read as commands.
package batchfile

import (
	"fmt"
	"path/filepath"
	"strings"
)

// Is reports whether Windows runs the program at path through cmd.exe.
func Is(path string) bool {
	ext := strings.ToLower(filepath.Ext(strings.TrimRight(path, ". "))) // Windows drops those
	return ext == ".cmd" || ext == ".bat"
}

// CommandLine returns the command line on which cmd.exe runs the file at path
// with args as text. It refuses the characters that no quoting keeps as text.
func CommandLine(path string, args []string) (string, error) {
	words := make([]string, 0, len(args)+1)
	for i, word := range append([]string{path}, args...) {
		if strings.ContainsAny(word, "\"%\r\n\x00") {
			return "", fmt.Errorf("word %d of the command has a quote, a percent sign or a line break, which cmd.exe would interpret; "+
				"run the program that %s wraps, or pass the value in Env", i+1, filepath.Base(path))
		}
		if i == 0 || word == "" || strings.ContainsFunc(word, isSpecial) {
			// A backslash before the closing quote would escape it for the wrapped program.
			word = `"` + word + word[len(strings.TrimRight(word, `\`)):] + `"`
		}
		words = append(words, word)
	}
	// No AutoRun commands, no !name! expansion, and only the outer quotes are stripped.
	return `cmd.exe /d /v:off /s /c "` + strings.Join(words, " ") + `"`, nil
}

func isSpecial(r rune) bool {
	alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !alphanumeric && !strings.ContainsRune(`-_.:/\@+`, r)
}
