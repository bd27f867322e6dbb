package statetest_test

import (
	"testing"

	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/state/statetest"
)

var t *testing.T // stands for the argument of your test

func Example() {
	store := state.NewMemory(nil) // yours; for a remote store, open it twice
	statetest.Run(t, store, store)
}
