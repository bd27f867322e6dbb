package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

// ask reads a line from the terminal. Only one may run at a time.
func (c *console) ask(ctx context.Context, prompt string, secret bool) (string, error) {
	c.setPrompt(oneLine(prompt) + " ")
	defer c.setPrompt("")
	fd := int(os.Stdin.Fd())
	if before, err := term.GetState(fd); err == nil {
		defer func() { _ = term.Restore(fd, before) }() // or Ctrl-C would leave the echo off
	}
	select {
	case typed := <-c.readLine(secret):
		c.pending = nil
		if secret || typed.err != nil {
			c.notef("")
		}
		return strings.TrimRight(typed.line, "\r\n"), typed.err
	case <-ctx.Done():
		c.notef("")
		return "", ctx.Err()
	}
}

type typedLine struct {
	line string
	err  error
}

// readLine starts a read, unless an abandoned one is still waiting: a read of a
// terminal cannot be interrupted.
func (c *console) readLine(secret bool) <-chan typedLine {
	if c.pending == nil {
		c.pending = make(chan typedLine, 1)
		go func(done chan<- typedLine) {
			if secret {
				line, err := term.ReadPassword(int(os.Stdin.Fd()))
				done <- typedLine{string(line), err}
				return
			}
			line, err := c.stdin.ReadString('\n')
			done <- typedLine{line, err}
		}(c.pending)
	}
	return c.pending
}

func (c *console) setPrompt(prompt string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearStatus()
	c.asking = prompt != ""
	fmt.Fprint(c.stderr, prompt)
}
