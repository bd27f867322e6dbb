package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/towpath-mcp/towpath/mcp"
)

// convertAll turns the texts that were given for one key into its value.
// Several make an array.
func (s shape) convertAll(texts []string) (json.RawMessage, error) {
	if len(texts) == 1 {
		if value, err := s.convert(texts[0]); err == nil || !s.takes("array") {
			return value, err
		}
		// Text in brackets is more likely a slip in an array than the only item of one.
		if text := texts[0]; strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
			return nil, errors.New("it is not a valid JSON array")
		}
	}
	if !s.takes("array") {
		return nil, errors.New("it is given twice")
	}
	items := make([]json.RawMessage, len(texts))
	for i, text := range texts {
		var err error
		if items[i], err = s.first("items").convert(text); err != nil {
			return nil, err
		}
	}
	return json.Marshal(items)
}

// convert reads text as the type that s asks for. It stays a string wherever
// one is allowed, and a number keeps its digits.
func (s shape) convert(text string) (json.RawMessage, error) {
	for _, choice := range s.choices() {
		if bare(choice) == text {
			return choice, nil
		}
	}
	if s.takes("string") || len(s.types()) == 0 {
		return json.Marshal(text)
	}
	if value, ok := parseBool(text); ok && s.takes("boolean") {
		return json.Marshal(value)
	}
	text = strings.TrimSpace(text)
	if json.Valid([]byte(text)) {
		number, err := strconv.ParseFloat(text, 64)
		switch {
		case err == nil && (s.takes("number") || s.takes("integer") && number == math.Trunc(number)),
			text[0] == '{' && s.takes("object"),
			text[0] == '[' && s.takes("array"),
			text == "null" && s.takes("null"):
			return json.RawMessage(text), nil
		}
	}
	return nil, fmt.Errorf("%q is not of type %s", shorten(text, 40), s.typeName())
}

// accept is convertAll for a form's field, whose limits are checked at once so
// that the value can be typed again. A schema that cannot be used is left to the server.
func (s shape) accept(texts []string) (json.RawMessage, error) {
	value, err := s.convertAll(texts)
	if err != nil {
		return nil, err
	}
	var instance any
	if schema, err := mcp.Schema(s.JSON()).Parse(); err == nil && json.Unmarshal(value, &instance) == nil {
		if resolved, err := schema.Resolve(nil); err == nil {
			if err := resolved.Validate(instance); err != nil {
				return nil, errors.New(strings.TrimPrefix(err.Error(), "validating root: "))
			}
		}
	}
	return value, nil
}
