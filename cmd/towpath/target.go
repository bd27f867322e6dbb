package main

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/stdio"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

// many stands for any number of arguments.
const many = -1

// withTarget makes the RunE of a command that takes a TARGET, and then from
// least to most arguments.
func (a *app) withTarget(least, most int, run func(ctx context.Context, t config.Server, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		var target []string
		dash := cmd.ArgsLenAtDash()
		if dash >= 0 {
			args, target = args[:dash], args[dash:]
		} else if len(args) > 0 {
			target, args = args[:1], args[1:]
		}
		if len(target) == 0 || len(args) < least || most != many && len(args) > most {
			return usagef("usage: towpath %s\nTARGET is a URL, a name from --config FILE, or instead a command after --", cmd.Use)
		}
		var t config.Server
		if dash >= 0 {
			t.Stdio = &stdio.Transport{Command: target[0], Args: target[1:]}
		} else if t, err = a.named(cmd.Context(), target[0]); err != nil {
			return err
		}
		if err := a.addHeaders(t); err != nil {
			return err
		}
		return classify(run(cmd.Context(), t, args))
	}
}

// named returns the target for a URL, or for a name in the config file.
func (a *app) named(ctx context.Context, name string) (none config.Server, _ error) {
	if scheme, _, _ := strings.Cut(strings.ToLower(name), "://"); strings.Contains(name, "://") && (scheme == "http" || scheme == "https") {
		return config.Server{HTTP: &streamablehttp.Transport{URL: name, Header: http.Header{}}}, nil
	}
	if a.config == "" {
		name, _, _ = strings.Cut(name, "?") // a query may hold a key
		return none, usagef("%q is not an http:// or https:// URL; a name needs --config FILE, and a command goes after --", name)
	}
	servers, err := a.loadConfig(ctx, name)
	if err != nil {
		return none, err
	}
	var names []string
	for _, s := range servers {
		if s.Name == name {
			return s, s.Err
		}
		names = append(names, s.Name)
	}
	return none, usagef("%s has no server %q; it has: %s", a.config, name, join(names))
}

// loadConfig reads the config file. It asks only for the inputs of the wanted server.
func (a *app) loadConfig(ctx context.Context, wanted string) ([]config.Server, error) {
	given, err := pairs("--input", a.inputs)
	if err != nil {
		return nil, err
	}
	return config.Load(a.config, &config.Options{Input: func(server string, in config.Input) (value string, err error) {
		value, ok := given[in.ID]
		switch {
		case ok:
		case server == wanted && a.interactive:
			if value, err = a.ask(ctx, label(in.ID, in.Description, in.Default), in.Password); value == "" {
				value = in.Default
			}
		case in.Default != "" && (server == wanted || !a.interactive):
			value = in.Default
		default:
			err = errors.New("it has no value; give it with --input")
		}
		if in.Password {
			a.secrets.add(value)
		}
		return value, err
	}})
}

// pairs reads name=value arguments, each name once.
func pairs(what string, args []string) (map[string]string, error) {
	values := map[string]string{}
	for i, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok || name == "" {
			return nil, usagef("%s %d is not of the form name=value", what, i+1)
		}
		if _, twice := values[name]; twice {
			return nil, usagef("%s %q is given twice", what, name)
		}
		values[name] = value
	}
	return values, nil
}

// addHeaders puts those of --header in place of the config file's.
func (a *app) addHeaders(t config.Server) error {
	if t.HTTP == nil && len(a.headers) > 0 {
		return usagef("--header needs a target that is a URL")
	}
	given := http.Header{}
	for i, header := range a.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return usagef("--header %d is not of the form 'Name: value'", i+1)
		}
		given.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	for name, values := range given {
		t.HTTP.Header[name] = values
	}
	return nil
}

// describeTarget says where a target is, without its secrets.
func (a *app) describeTarget(t config.Server) string {
	if a.learnSecrets(t); t.HTTP != nil {
		return a.secrets.hideKnown(displayURL(t.HTTP.URL))
	}
	return a.secrets.hide(strings.Join(append([]string{t.Stdio.Command}, t.Stdio.Args...), " "))
}
