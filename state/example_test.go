package state_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/towpath-mcp/towpath/state"
)

func Example() {
	ctx, store := context.Background(), state.NewMemory(nil)
	key := state.Key("visits:v1", "alice")
	for range 3 {
		err := state.Update(ctx, store, key, time.Hour, func(prev []byte) ([]byte, error) {
			return fmt.Appendf(nil, "%s|", prev), nil
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	visits, err := store.Get(ctx, key)
	fmt.Println(string(visits), err)
	// Output: ||| <nil>
}
