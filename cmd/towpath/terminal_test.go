//go:build unix

package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A terminal is a run of the command with somebody at the keys.
type terminal struct {
	*output
	keys *os.File
	wait func() int
}

func (s *shell) terminal(args ...string) *terminal {
	cmd := s.command("towpath", args...)
	keys, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 70})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { keys.Close() })
	screen, copied := &output{t: s.t}, make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(screen, keys) // it ends with an error
	}()
	return &terminal{screen, keys, func() int {
		_ = cmd.Wait() // the state says it all
		receive(s.t, copied)
		return cmd.ProcessState.ExitCode()
	}}
}

// reply types once the prompt is showing.
func (term *terminal) reply(prompt, keys string) {
	term.t.Helper()
	term.await(prompt)
	_, err := term.keys.WriteString(keys)
	require.NoError(term.t, err)
}

func TestQuestionsAtTheTerminal(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	_, url := serveHTTP(t)
	for _, revision := range []string{"2026-07-28", "2025-11-25"} {
		term := sh.terminal("call", url, "ask", "--revision", revision)
		term.await("The server asks: Who are you")
		term.reply(`name, your name \(string\): `, "\n")
		term.reply(`name, .*: `, "Ada\n")
		term.reply(`age, .*: `, "old\n")
		term.reply(`not of type integer\s+age, .*: `, "-1\n")
		term.reply(`minimum.*\s+age, .*: `, "\n")
		term.reply(`colours, \(\(red\|blue\)\[\]\): `, "red, blue\n")
		term.reply(`Send\? \[Y/n\] `, "\n")
		term.await(`map\[colours:\[red blue\] name:Ada\]`)
		assert.Zero(t, term.wait())
	}

	term := sh.terminal("call", url, "confirm")
	term.reply("Send", "n\n")
	term.await("the user declined\r")
	assert.Equal(t, exitFailed, term.wait())

	term = sh.terminal("call", url, "ask")
	term.reply("name, ", "\x04")
	term.await("declined to answer")
	assert.Zero(t, term.wait())

	term = sh.terminal("call", url, "ask")
	term.reply("name, ", "\x03")
	assert.Equal(t, exitInterrupted, term.wait())
}

func TestAPageIsOpenedOnlyOnAYes(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	_, url := serveHTTP(t)
	visits := make(chan string, 2)
	page := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { visits <- r.URL.Path }))
	defer page.Close()
	host := strings.TrimPrefix(page.URL, "http://")

	term := sh.terminal("call", url, "visit", "-H", "X-Page: "+host+"/declined")
	term.reply(`/declined\s+Open this page`, "\n")
	assert.Equal(t, exitFailed, term.wait())

	term = sh.terminal("call", url, "visit", "-H", "X-Page: "+host+"/accepted")
	term.reply("Open this page", "y\n")
	assert.Equal(t, "/accepted", receive(t, visits))
	term.reply("Press Enter", "\n")
	term.await("visited")
	assert.Zero(t, term.wait())
}

func TestBarsColoursAndWidth(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	_, url := serveHTTP(t)
	term := sh.terminal("call", url, "steps")
	assert.Zero(t, term.wait())
	assert.Equal(t, "[##########----------] 50% halfway"+clearLine+"[####################] 100% finished"+clearLine+"done\r\n", term.String())

	term = sh.terminal("tools", url)
	assert.Zero(t, term.wait())
	assert.Regexp(t, "^\x1b\\[1mNAME", term.String())
	assert.Regexp(t, `hostile .*…\r\n`, term.String())
	assert.NotContains(t, term.String(), "\x1b]")

	term = newShell(t, "NO_COLOR=1").terminal("tools", url)
	assert.Zero(t, term.wait())
	assert.NotContains(t, term.String(), "\x1b")
}

func TestOnlyTheWantedServersInputsAreAskedFor(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	_, url := serveHTTP(t)
	sh.write("mcp.json", `{"inputs": [{"id": "key", "description": "API key", "password": true}, {"id": "url", "default": "`+url+`"}],
		"servers": {"other": {"command": "${input:other}"}, "wanted": {"url": "${input:url}", "headers": {"X-Api-Key": "${input:key}"}}}}`)
	term := sh.terminal("call", "-c", "mcp.json", "wanted", "meta")
	term.reply(`^url \[`, "\n")
	term.reply("key, API key: ", "typed\n")
	term.await(`"key":"typed"`)
	assert.Zero(t, term.wait())
}

func TestSignInAndStepUpAtTheTerminal(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	url := sh.start("protected", "-http", "127.0.0.1:0").stderr.await(servedURL)
	term := sh.terminal("call", url, "add-note", "text=mine")
	assert.Zero(t, term.wait(), term.String())
	assert.Equal(t, 2, strings.Count(term.String(), "Sign in at"))
	assert.Equal(t, "mine\n", sh.ok("call", url, "list-notes"))
}
