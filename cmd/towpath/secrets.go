package main

import (
	"net/url"
	"regexp"
	"strings"
	"sync"
)

const (
	hidden = "[hidden]"
	// shortestSecret keeps a value such as "1" from being hidden wherever it stands.
	shortestSecret = 8
	secretWords    = `secret|passw(?:or)?d|passphrase|credential|authorization|cookie|(?:api|private|access)[-_]?key|token|session[-_]?id|requestState`
)

var (
	secretName = pattern(`(?i)` + secretWords + `|key$`)
	// A string member with a telling name: in JSON, and in JSON inside a string.
	secretMember = pattern(`(?i)("[\w./-]*(?:` + secretWords + `)[\w-]*"\s*:\s*")(?:[^"\\]|\\.)*`)
	secretNested = pattern(`(?i)(\\"[\w./-]*(?:` + secretWords + `)[\w-]*\\"\s*:\s*\\")(?:[^"\\]|\\\\\\"|\\[^"])*`)
	secretQuery  = pattern(`(?i)([?&][\w-]*(?:` + secretWords + `|key|code|session|signature)=)[^&\s"\\]+`)
)

// pattern compiles at first use, which keeps it out of the start-up time.
func pattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

// secrets are what traces, logs and errors must not show.
type secrets struct {
	mu    sync.Mutex
	known []string
}

// add records a value that the user gave, such as that of a header.
func (s *secrets) add(value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, credential, _ := strings.Cut(value, " ") // as in "Bearer …"
	for _, secret := range []string{value, credential} {
		if len(secret) >= shortestSecret {
			s.known = append(s.known, secret)
		}
	}
}

// addNamed records a value if its name, or its being a URL with a password, says that it is secret.
func (s *secrets) addNamed(name, value string) {
	if secretName().MatchString(name) {
		s.add(value)
	} else if u, err := url.Parse(value); err == nil {
		password, _ := u.User.Password()
		s.add(password)
	}
}

// hideKnown hides the recorded values.
func (s *secrets) hideKnown(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range s.known {
		text = strings.ReplaceAll(text, secret, hidden)
	}
	return text
}

// hide also hides whatever stands under a telling name.
func (s *secrets) hide(text string) string {
	text = s.hideKnown(text)
	for _, re := range []*regexp.Regexp{secretMember(), secretNested(), secretQuery()} {
		text = re.ReplaceAllString(text, "${1}"+hidden)
	}
	return text
}

// displayURL leaves out a URL's user and the values of its query.
func displayURL(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "(not a URL)"
	}
	u.User, u.Fragment = nil, ""
	var query []string
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		if name, _, ok := strings.Cut(pair, "="); ok {
			query = append(query, name+"="+hidden)
		} else if pair != "" {
			query = append(query, hidden)
		}
	}
	u.RawQuery = strings.Join(query, "&")
	return u.String()
}
