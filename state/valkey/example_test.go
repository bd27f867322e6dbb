package valkey_test

import (
	"context"
	"log"
	"time"

	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/state/valkey"
)

func Example() {
	store, err := valkey.Open("redis://127.0.0.1:6379")
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	if err := store.Set(context.Background(), state.Key("greeting:v1"), []byte("hello"), time.Hour); err != nil {
		log.Print(err)
	}
}
