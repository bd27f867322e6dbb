package schema

import (
	"encoding"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
)

// A shape is how a Go type maps to JSON.
type shape uint8

const (
	anything  shape = iota // an interface
	scalar                 // a string, a number or a bool
	quoted                 // a scalar inside a string, by the ",string" option
	opaque                 // whatever the JSON library or the type's methods make of it
	list                   // a slice or an array
	record                 // a struct or a map
	reference              // to a type that contains itself
	supplied               // a type with a schema of its own
)

// A plan is all that is known of a Go type for one use. It does not change.
type plan struct {
	root      *node
	schema    mcp.Schema
	delegates bool // the whole schema goes to a validator
	rules     bool // some value needs a validator
	pointers  bool // some field may be a nil pointer
}

type planner struct {
	plan
	use        use
	open       map[reflect.Type]*node // types being planned, and those in defs
	defs       []*node
	references int
}

type planKey struct {
	goType reflect.Type
	use    use
}

var plans sync.Map // planKey to *plan; bounded by the program's types

func planFor(t reflect.Type, u use) (*plan, error) {
	cached, _ := plans.Load(planKey{t, u})
	if p, ok := cached.(*plan); ok {
		return p, nil
	}
	p := &planner{use: u, open: map[reflect.Type]*node{}}
	if err := p.build(t); err != nil {
		return nil, fmt.Errorf("type %v: %w", t, err)
	}
	done := p.plan
	plans.Store(planKey{t, u}, &done)
	return &done, nil
}

func (p *planner) build(t reflect.Type) (err error) {
	if p.root, err = p.node(t); err != nil || p.use == checked {
		return err
	}
	root := p.root.target()
	p.schema = slices.Clip(p.render(root))
	p.delegates = root.shape == supplied
	switch {
	case p.use == output || p.delegates:
		return nil
	case root.jsonType == "":
		p.schema = mcp.Schema(anyObject)
	case root.jsonType != "object":
		return errors.New("it must be a struct or a map, since the schema must describe an object")
	}
	if p.use == form {
		p.delegates = root.goType.Kind() != reflect.Struct
		return checkForm(p.schema)
	}
	return nil
}

// maxPointers stops at a pointer type that points to itself.
const maxPointers = 8

func (p *planner) node(t reflect.Type) (*node, error) {
	pointers := 0
	for ; t.Kind() == reflect.Pointer && pointers < maxPointers; pointers++ {
		t = t.Elem()
	}
	n := p.open[t]
	switch {
	case n == nil:
		n = &node{planned: planned{goType: t, lax: p.use == checked}}
		p.open[t] = n
		if err := p.describe(n); err != nil {
			return nil, err
		}
	case n.defName == "":
		p.define(n)
	}
	if n.defName == "" {
		delete(p.open, t) // each use gets a node of its own, for its tags to change
	} else {
		p.references++
		n = &node{jsonType: n.jsonType, ref: n, planned: planned{shape: reference, goType: t, lax: n.lax}}
	}
	n.pointer = pointers > 0
	return n, nil
}

type selfDescribing interface{ JSONSchema() *jsonschema.Schema }

func (p *planner) describe(n *node) (err error) {
	t := n.goType
	if p.use != checked && has[selfDescribing](t) {
		return p.supply(n)
	}
	if p.describeOpaque(n) {
		n.shape = opaque
		return nil
	}
	switch kind := t.Kind(); {
	case kind == reflect.String:
		n.shape, n.jsonType = scalar, "string"
	case kind == reflect.Bool:
		n.shape, n.jsonType = scalar, "boolean"
	case kind == reflect.Float32 || kind == reflect.Float64:
		n.shape, n.jsonType = scalar, "number"
	case isInteger(t):
		n.shape, n.jsonType = scalar, "integer"
		if kind >= reflect.Uint {
			n.set("minimum", []byte("0"))
		}
		if t == reflect.TypeFor[time.Duration]() {
			n.set("description", codec.Quote("nanoseconds"))
		}
	case kind == reflect.Interface && (t.NumMethod() == 0 || p.use == output):
	case kind == reflect.Slice || kind == reflect.Array:
		n.shape, n.jsonType = list, "array"
		if kind == reflect.Array {
			n.set("minItems", fmt.Append(nil, t.Len()))
			n.set("maxItems", fmt.Append(nil, t.Len()))
		}
		n.items, err = p.node(t.Elem())
	case kind == reflect.Map && (t.Key().Kind() == reflect.String || isInteger(t.Key()) || p.isText(t.Key())):
		n.shape, n.jsonType = record, "object"
		n.others, err = p.node(t.Elem())
	case kind == reflect.Struct:
		n.shape, n.jsonType, n.closed = record, "object", p.use == input
		err = p.describeStruct(n)
	default:
		err = fmt.Errorf("%v has no JSON form", t)
	}
	return err
}

// describeOpaque reports whether the JSON library treats the type as more than its kind.
func (p *planner) describeOpaque(n *node) bool {
	switch t := n.goType; {
	case t == reflect.TypeFor[time.Time]():
		n.jsonType = "string"
		n.set("format", codec.Quote("date-time"))
	case t == reflect.TypeFor[stdjson.Number]():
		n.jsonType = "number"
	case t == reflect.TypeFor[big.Int]():
		n.jsonType = "integer"
	case p.use == output && (has[json.Marshaler](t) || has[json.MarshalerTo](t)),
		p.use != output && (has[json.Unmarshaler](t) || has[json.UnmarshalerFrom](t)):
	case p.isText(t):
		n.jsonType = "string"
	case t.Kind() == reflect.Slice && t.Elem() == reflect.TypeFor[byte]():
		n.jsonType = "string"
		n.set("contentEncoding", codec.Quote("base64"))
	default:
		return false
	}
	return true
}

func (p *planner) isText(t reflect.Type) bool {
	if p.use == output {
		return has[encoding.TextMarshaler](t) || has[encoding.TextAppender](t)
	}
	return has[encoding.TextUnmarshaler](t)
}

// supply plans a type that has a JSONSchema method.
func (p *planner) supply(n *node) error {
	source, _ := reflect.TypeAssert[selfDescribing](reflect.New(n.goType))
	text, err := mcp.NewSchema(source.JSONSchema())
	if err == nil {
		text, n.whole, err = portable(text)
	}
	if err == nil {
		n.keywords, err = jsonrpc.ParseObject(text)
	}
	if err == nil && n.whole.refs && len(p.open) > 1 {
		err = errors.New("a schema with $ref cannot be part of another")
	}
	if err != nil {
		return fmt.Errorf("%v.JSONSchema: %w", n.goType, err)
	}
	n.shape, n.jsonType, p.rules = supplied, n.whole.root.jsonType, true
	if p.use == output {
		return nil
	}
	receiver, err := planFor(n.goType, checked)
	if err == nil {
		n.inner = receiver.root
	}
	return err
}

// has reports whether an addressable t has the methods of I.
func has[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func isInteger(t reflect.Type) bool {
	return reflect.Int <= t.Kind() && t.Kind() <= reflect.Uintptr
}
