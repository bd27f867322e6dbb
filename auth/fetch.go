package auth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
)

const (
	maxDocumentBytes = 1 << 20 // the same bound as x/oauth2 puts on token responses
	maxRedirects     = 5
	// fetchTimeout bounds each request to an authorization server or for metadata.
	fetchTimeout = 30 * time.Second
)

// errNotJSON gives no detail, since the document may hold secrets.
var errNotJSON = errors.New("the response is not the expected JSON")

// A statusError is a response that is not a success.
type statusError struct {
	status int
	body   []byte
}

func (e *statusError) Error() string { return fmt.Sprintf("HTTP %d", e.status) }

// newClient returns a client for documents and tokens. It follows redirects of
// GET alone, since the body of a POST holds credentials.
func newClient(base http.RoundTripper, timeout time.Duration) *http.Client {
	return &http.Client{
		Transport: base,
		Timeout:   timeout,
		CheckRedirect: func(req *http.Request, via []*http.Request) error {
			if via[0].Method != http.MethodGet || len(via) > maxRedirects {
				return http.ErrUseLastResponse
			}
			return checkScheme(req.URL)
		},
	}
}

func getJSON(ctx context.Context, client *http.Client, address string, v any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	return doJSON(client, req, v)
}

// doJSON sends req and decodes a successful response into v.
func doJSON(client *http.Client, req *http.Request, v any) error {
	req.Header.Set("Accept", "application/json")
	resp, err := client.Do(req)
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err // each caller names the URL
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxDocumentBytes+1))
	switch {
	case err != nil:
		return err
	case resp.StatusCode/100 != 2:
		return &statusError{resp.StatusCode, body}
	case len(body) > maxDocumentBytes:
		return fmt.Errorf("the response is larger than %d bytes", maxDocumentBytes)
	case codec.Unmarshal(body, v) != nil:
		return errNotJSON
	}
	return nil
}

// parseURL accepts only an absolute http or https URL with no credentials or fragment.
func parseURL(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil, u.User != nil: // either way the text may hold a password
		return nil, fmt.Errorf("%w: it is malformed or holds credentials", ErrUnsafeURL)
	case u.Scheme != "http" && u.Scheme != "https", u.Hostname() == "", u.Fragment != "":
		return nil, fmt.Errorf("%w: %.300q is not an absolute http(s) URL without a fragment", ErrUnsafeURL, bareURL(u))
	}
	return u, nil
}

// parseSecureURL is parseURL for a URL that must also pass checkScheme.
func parseSecureURL(address string) (*url.URL, error) {
	u, err := parseURL(address)
	if err != nil {
		return nil, err
	}
	return u, checkScheme(u)
}

// checkScheme refuses a URL whose traffic others could read or change.
func checkScheme(u *url.URL) error {
	if u.Scheme == "https" || u.Scheme == "http" && hostZone(u.Hostname()) == zoneLoopback {
		return nil
	}
	return fmt.Errorf("%w: %.300q is neither https nor on loopback", ErrUnsafeURL, bareURL(u))
}

// origin spells the origin of u so that equal origins are equal strings.
func origin(u *url.URL) string {
	host := strings.ToLower(u.Host)
	if u.Scheme == "https" {
		return "https://" + strings.TrimSuffix(host, ":443")
	}
	return u.Scheme + "://" + strings.TrimSuffix(host, ":80")
}

// bareURL is u without credentials, query and fragment.
func bareURL(u *url.URL) string {
	return origin(u) + u.EscapedPath()
}

// basePath is the path of u with no slash at its end.
func basePath(u *url.URL) string {
	return strings.TrimSuffix(u.EscapedPath(), "/")
}
