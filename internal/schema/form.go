package schema

import (
	_ "embed" // for formText
	"fmt"
	"sync"

	"github.com/towpath-mcp/towpath/jsonrpc"
)

//go:embed form.json
var formText []byte

var forms = sync.OnceValues(func() (*Validator, error) { return Compile(formText) })

// checkForm holds a valid schema to what a client must be able to show as a form.
func checkForm(schema []byte) error {
	v, err := forms()
	if err != nil {
		return err
	}
	if err := v.Validate(jsonrpc.Object{{Name: "form", Value: schema}}.JSON()); err != nil {
		return fmt.Errorf("the protocol allows no such form: %w", err)
	}
	members, _ := jsonrpc.ParseObject(schema)
	properties, _ := jsonrpc.ParseObject(members.Get("properties"))
	for _, p := range properties {
		keywords, _ := jsonrpc.ParseObject(p.Value)
		kind, _ := keywords.Text("type")
		if kind == "string" && (keywords.Get("enum") != nil || keywords.Get("oneOf") != nil) {
			kind = "choice"
		}
		if err := v.Validate(jsonrpc.Object{{Name: kind, Value: p.Value}}.JSON()); err != nil {
			return fmt.Errorf("the protocol allows no such form: in the schema of %q, %w", p.Name, err)
		}
	}
	return nil
}
