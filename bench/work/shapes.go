package work

// The inputs below stand for shapes that the main works do not have. Their
// tools answer with a count, so that the cost is that of reading and checking.

// Numbers is a long array of numbers.
type Numbers struct {
	Values []float64 `json:"values"`
}

// Tree is a value of any shape.
type Tree struct {
	Root map[string]any `json:"root"`
}

// Orders is many small objects under constraints. Only Towpath reads these tags.
type Orders struct {
	Orders []struct {
		SKU      string `json:"sku" pattern:"^[A-Z]{3}-[0-9]{4}$"`
		Status   string `json:"status" enum:"open,paid,shipped"`
		Quantity int    `json:"quantity" minimum:"1" maximum:"1000"`
		Note     string `json:"note,omitempty"`
	} `json:"orders"`
}

// OrdersSchema is Orders as a schema that is given at run time.
const OrdersSchema = `{"type":"object","required":["orders"],"properties":{"orders":{"type":"array","items":{
	"type":"object","required":["sku","status","quantity"],"additionalProperties":false,"properties":{
		"sku":{"type":"string","pattern":"^[A-Z]{3}-[0-9]{4}$"},
		"status":{"type":"string","enum":["open","paid","shipped"]},
		"quantity":{"type":"integer","minimum":1,"maximum":1000},
		"note":{"type":"string"}}}}}}`
