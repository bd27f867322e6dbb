package stdio_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/stdio"
)

// The framing of stdio works on any stream, such as a Unix socket.
func ExampleStreamTransport() {
	dir, err := os.MkdirTemp("", "mcp")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Panic(err)
	}
	defer listener.Close()

	ctx := context.Background()
	s := server.New("greeter", "1.0.0", nil)
	server.AddTool(s, mcp.Tool{Name: "greet"}, func(context.Context, struct{}) (string, error) { return "hello", nil })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				if err := stdio.ServeStream(ctx, conn, conn, s, nil); err != nil {
					log.Print(err)
				}
			}()
		}
	}()

	c, err := client.Connect(ctx, &stdio.StreamTransport{
		Dial: func(ctx context.Context) (io.ReadWriteCloser, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}, nil)
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	res, err := c.CallTool(ctx, "greet", nil)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(res.Text())
	// Output: hello
}
