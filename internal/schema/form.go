package schema

import (
	_ "embed" // for formText
	"fmt"
	"sync"
)

//go:embed form.json
var formText []byte

var forms = sync.OnceValues(func() (*Validator, error) { return Compile(formText) })

// checkForm holds a valid schema to what a client must be able to show as a form.
func checkForm(schema []byte) error {
	v, err := forms()
	if err == nil {
		_, err = v.validate(schema)
	}
	if err != nil {
		return fmt.Errorf("the protocol allows no such form; in its schema, %w", err)
	}
	return nil
}
