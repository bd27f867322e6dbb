// Package auth is OAuth for MCP over HTTP, on both sides.
//
// A server puts a [Guard] in front of its handler. The guard verifies each
// request's token, publishes where tokens come from, and hands the caller's
// [transport.Principal] on in the request's context.
//
// A client sends its requests through a [Transport], which answers the
// server's challenges: it finds the authorization server, registers, signs in,
// refreshes and asks for more scopes.
//
// The package issues no tokens: that is the job of an identity provider.
package auth
