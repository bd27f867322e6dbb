package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state"
)

// Cart is the state that spans calls. Clients hold only its handle.
type Cart struct {
	Currency   string `json:"currency"`
	Items      []Item `json:"items"`
	CheckedOut bool   `json:"checkedOut"`
}

// Item is one line of a cart.
type Item struct {
	Name  string `json:"name" jsonschema:"what to buy" minLength:"1" maxLength:"200"`
	Cents int64  `json:"cents" jsonschema:"its price in cents" minimum:"0" maximum:"100000000"`
}

type amount struct {
	cents    int64
	currency string
}

func (a amount) String() string {
	return fmt.Sprintf("%d.%02d %s", a.cents/100, a.cents%100, a.currency)
}

func (c *Cart) total() amount {
	sum := amount{currency: c.Currency}
	for _, item := range c.Items {
		sum.cents += item.Cents
	}
	return sum
}

// NewCart is the input of create-cart. The header tag makes clients repeat the
// argument as Mcp-Param-Currency, so that a gateway can route on it.
type NewCart struct {
	Currency string `json:"currency" enum:"USD,EUR" default:"USD" header:"Currency"`
}

// CartRef names a cart in a tool's input or output.
type CartRef struct {
	Cart string `json:"cart" jsonschema:"the handle that create-cart returned"`
}

// AddItem is the input of add-item.
type AddItem struct {
	CartRef
	Item
}

// Confirm is the form that checkout puts to the user.
type Confirm struct {
	Confirm bool `json:"confirm" jsonschema:"pay now"`
}

const maxItems = 1000

var errCheckedOut = errors.New("this cart is already checked out; create a new one")

// chargeFunc stands for a payment provider, which takes a key that it charges once.
type chargeFunc func(ctx context.Context, key string, total amount) error

type shop struct {
	carts  *server.Handles[Cart]
	charge chargeFunc
}

// newServer returns the cart server. With a nil store it is one process on its own.
func newServer(store state.Store, charge chargeFunc) *server.Server {
	s := server.New("cart", "1.0.0", &server.Options{Store: store})
	shop := shop{carts: server.NewHandles[Cart](s, "cart", 24*time.Hour), charge: charge}
	once := &server.ToolOptions{Deduplicate: true}

	server.AddTool(s, mcp.Tool{Name: "create-cart", Description: "Start an empty cart, which lasts a day from its last change"}, shop.create, once)
	server.AddTool(s, mcp.Tool{Name: "add-item", Description: "Add an item to a cart"}, shop.add, once)
	server.AddTool(s, mcp.Tool{
		Name: "view-cart", Description: "Show a cart",
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
	}, shop.view)
	server.AddTool(s, mcp.Tool{Name: "checkout", Description: "Pay for a cart, once the user agrees"}, shop.checkout, once)
	return s
}

func (s shop) create(ctx context.Context, in NewCart) (CartRef, error) {
	handle, err := s.carts.Create(ctx, Cart{Currency: in.Currency})
	return CartRef{handle}, err
}

func (s shop) view(ctx context.Context, in CartRef) (Cart, error) {
	return s.carts.Get(ctx, in.Cart)
}

func (s shop) add(ctx context.Context, in AddItem) (string, error) {
	cart, err := s.carts.Update(ctx, in.Cart, func(c *Cart) error {
		if c.CheckedOut {
			return errCheckedOut
		}
		if len(c.Items) == maxItems {
			return fmt.Errorf("a cart holds at most %d items", maxItems)
		}
		c.Items = append(c.Items, in.Item)
		return nil
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("added %s; the cart has %d items", in.Name, len(cart.Items)), nil
}

func (s shop) checkout(ctx context.Context, in CartRef) (string, error) {
	// Up to the question the handler only reads, since this part runs again with the answer.
	cart, err := s.carts.Get(ctx, in.Cart)
	switch {
	case err != nil:
		return "", err
	case cart.CheckedOut:
		return "", errCheckedOut
	case len(cart.Items) == 0:
		return "", errors.New("the cart is empty; add an item first")
	}
	answer, err := server.Ask[Confirm](ctx, "pay", fmt.Sprintf("Pay %s for %d items?", cart.total(), len(cart.Items)))
	if errors.Is(err, server.ErrDeclined) || (err == nil && !answer.Confirm) {
		return "nothing was charged", nil
	} else if err != nil {
		return "", err
	}

	// Deduplication covers repeats of this call. Closing the cart first also
	// covers a second checkout under another key, or under none.
	_, err = s.carts.Update(ctx, in.Cart, func(c *Cart) error {
		if c.CheckedOut {
			return errCheckedOut
		}
		if len(c.Items) != len(cart.Items) {
			return errors.New("the cart changed just now and nothing was charged; check out again")
		}
		c.CheckedOut = true
		return nil
	})
	if err != nil {
		return "", err
	}
	if err := s.charge(ctx, in.Cart, cart.total()); err != nil {
		return "", fmt.Errorf("the cart is closed, but its payment was not confirmed: %w", err)
	}
	return "charged " + cart.total().String(), nil
}
