package schema

import (
	"errors"
	"fmt"
	"slices"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

// formKeywords are the keywords of each kind of field in the protocol's
// PrimitiveSchemaDefinition, besides those in formCommon.
var formKeywords = map[string][]string{
	"string":  {"minLength", "maxLength", "format"},
	"choice":  {"enum", "enumNames", "oneOf"},
	"number":  {"minimum", "maximum"},
	"integer": {"minimum", "maximum"},
	"boolean": {},
	"array":   {"minItems", "maxItems", "items"},
}

var (
	formCommon  = []string{"type", "title", "description", "default"}
	formFormats = []string{"email", "uri", "date", "date-time"}
)

// checkForm holds a valid schema to what a client must be able to show as a form.
func checkForm(schema []byte) error {
	root, _ := jsonrpc.ParseObject(schema)
	if err := onlyKeywords(root, "$schema", "type", "properties", "required", "title", "description"); err != nil {
		return fmt.Errorf("form: %w", err)
	}
	if root.Get("properties") == nil {
		return errors.New(`form: "properties" is missing`)
	}
	return codec.Members(root.Get("properties"), func(name, value []byte) error {
		if err := checkFormField(value); err != nil {
			return fmt.Errorf("form field %q: %w", name, err)
		}
		return nil
	})
}

func checkFormField(schema []byte) error {
	field, _ := jsonrpc.ParseObject(schema)
	kind, _ := codec.String(field.Get("type"))
	if formKeywords[kind] == nil {
		return errors.New("expected a string, a number, a boolean, or a list of strings from an enum")
	}
	if kind == "string" && (field.Get("enum") != nil || field.Get("oneOf") != nil) {
		kind = "choice"
	}
	if err := onlyKeywords(field, slices.Concat(formCommon, formKeywords[kind])...); err != nil {
		return err
	}
	if format, ok := codec.String(field.Get("format")); ok && !slices.Contains(formFormats, format) {
		return fmt.Errorf("the format must be one of %s", listOf(formFormats))
	}
	switch kind {
	case "choice":
		return checkChoices(field, "oneOf")
	case "array":
		items, _ := jsonrpc.ParseObject(field.Get("items"))
		if itemType, _ := codec.String(items.Get("type")); itemType != "string" && items.Get("anyOf") == nil {
			return errors.New("a list must hold strings from an enum")
		}
		return errors.Join(onlyKeywords(items, "type", "enum", "anyOf"), checkChoices(items, "anyOf"))
	}
	return nil
}

// checkChoices demands an enum of strings, or titled constants under a keyword.
func checkChoices(schema jsonrpc.Object, titled string) error {
	if schema.Get(titled) == nil && schema.Get("enum") == nil {
		return errors.New("a list must hold strings from an enum")
	}
	if schema.Get(titled) == nil {
		return codec.Elements(schema.Get("enum"), func(value []byte) error {
			if codec.Kind(value) != '"' {
				return errors.New("an enum must hold strings")
			}
			return nil
		})
	}
	return codec.Elements(schema.Get(titled), func(value []byte) error {
		choice, _ := jsonrpc.ParseObject(value)
		if codec.Kind(choice.Get("const")) != '"' || codec.Kind(choice.Get("title")) != '"' {
			return fmt.Errorf(`each choice under %s needs the strings "const" and "title"`, titled)
		}
		return onlyKeywords(choice, "const", "title")
	})
}

func onlyKeywords(schema jsonrpc.Object, allowed ...string) error {
	for _, keyword := range schema {
		if !slices.Contains(allowed, keyword.Name) {
			return fmt.Errorf("the protocol does not allow %q here", keyword.Name)
		}
	}
	return nil
}
