// Floor is the least that a Go server can spend on echo: it reads a request
// and writes canned bytes, with the request's id.
package main

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"os"

	"github.com/towpath-mcp/towpath/bench/peer"
)

func main() { peer.Main(peer.SDK{ServeHTTP: serveHTTP, ServeStdio: serveStdio}) }

// reply counts on the driver's requests, which have "jsonrpc" and "id" first.
func reply(w io.Writer, request []byte) error {
	head, _, _ := bytes.Cut(request, []byte(`"method"`))
	_, err := w.Write(append(head, `"result":{"content":[{"type":"text","text":"hello"}]}}`+"\n"...))
	return err
}

func serveHTTP(_ peer.Config, l net.Listener) error {
	return http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := make([]byte, r.ContentLength)
		if _, err := io.ReadFull(r.Body, body); err == nil {
			w.Header().Set("Content-Type", "application/json")
			_ = reply(w, body) // the driver notices
		}
	}))
}

func serveStdio(peer.Config) error {
	in, out := bufio.NewReaderSize(os.Stdin, 64<<10), bufio.NewWriter(os.Stdout)
	for {
		line, err := in.ReadSlice('\n')
		if err != nil {
			return nil
		}
		if err := reply(out, line); err != nil {
			return err
		}
		if in.Buffered() == 0 {
			_ = out.Flush() // the next write reports it
		}
	}
}
