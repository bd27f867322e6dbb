package auth

import (
	"net/http"
	"slices"
	"strings"
)

const headerChallenge = "Www-Authenticate"

// A challenge is one scheme of a WWW-Authenticate header (RFC 9110, 11.6.1).
// The scheme and the parameters' names are in lower case.
type challenge struct {
	scheme string
	params map[string]string
}

// parseChallenges reads one header line. It forgives what servers get wrong
// without ambiguity: a missing comma between parameters, and a URL without quotes.
func parseChallenges(line string) []challenge {
	var all []challenge
	for line = strings.TrimLeft(line, " \t,"); line != ""; line = strings.TrimLeft(line, " \t,") {
		word, rest := cutAtAny(line, " \t,=")
		word, rest = strings.ToLower(word), strings.TrimLeft(rest, " \t")
		rest, isParam := strings.CutPrefix(rest, "=")
		if !isParam {
			all, line = append(all, challenge{scheme: word}), rest
			continue
		}
		var value string
		value, line = cutValue(strings.TrimLeft(rest, " \t"))
		if len(all) == 0 {
			continue
		}
		last := &all[len(all)-1]
		if last.params == nil {
			last.params = map[string]string{}
		}
		if _, twice := last.params[word]; !twice {
			last.params[word] = value
		}
	}
	return all
}

func cutAtAny(s, stops string) (before, from string) {
	if i := strings.IndexAny(s, stops); i >= 0 {
		return s[:i], s[i:]
	}
	return s, ""
}

// cutValue splits a parameter's value, quoted or bare, from what follows it.
func cutValue(s string) (value, rest string) {
	if !strings.HasPrefix(s, `"`) {
		return cutAtAny(s, " \t,")
	}
	var text strings.Builder
	for i := 1; i < len(s); i++ {
		if s[i] == '"' {
			return text.String(), s[i+1:]
		}
		if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		text.WriteByte(s[i])
	}
	return "", "" // cut short, so not to be trusted
}

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// param spells one parameter of a challenge.
func param(name, value string) string {
	return name + `="` + quoter.Replace(value) + `"`
}

// addParams returns a challenge that also has the given parameters.
func addParams(line string, params ...string) string {
	for _, p := range params {
		if strings.Contains(line, "=") {
			line += ","
		}
		line += " " + p
	}
	return line
}

// A refusal is what an MCP server's 401 or 403 asks of the client.
type refusal struct {
	metadataURL string
	scopes      []string
	description string
	stepUp      bool // the token is good, but lacks scopes
	wantsNonce  bool // the token is good, but its DPoP proof lacks the server's nonce
	bearer      bool // the schemes on offer
	dpop        bool
}

// refusalIn returns nil unless a token, or a better one, may change the answer.
func refusalIn(resp *http.Response) *refusal {
	if resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return nil
	}
	var r refusal
	lines := resp.Header.Values(headerChallenge)
	for _, line := range lines {
		for _, c := range parseChallenges(line) {
			r.add(c)
		}
	}
	otherSchemesOnly := len(lines) > 0 && !r.bearer && !r.dpop
	if otherSchemesOnly || resp.StatusCode == http.StatusForbidden && !r.stepUp {
		return nil
	}
	return &r
}

func (r *refusal) add(c challenge) {
	switch c.scheme {
	case "bearer":
		r.bearer = true
	case "dpop":
		r.dpop = true
	default:
		return
	}
	if r.metadataURL == "" {
		r.metadataURL = c.params["resource_metadata"]
	}
	if len(r.scopes) == 0 {
		r.scopes = union(strings.Fields(c.params["scope"]))
	}
	if r.description == "" {
		r.description = c.params["error_description"]
	}
	r.stepUp = r.stepUp || c.params["error"] == "insufficient_scope"
	r.wantsNonce = r.wantsNonce || c.params["error"] == "use_dpop_nonce"
}

// union returns the scopes of all the sets, sorted, each once.
func union(sets ...[]string) []string {
	all := slices.Concat(sets...)
	slices.Sort(all)
	return slices.Compact(all)
}

// covers reports whether held has all of wanted.
func covers(held, wanted []string) bool {
	return len(union(held, wanted)) == len(union(held))
}
