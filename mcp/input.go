package mcp

import "encoding/json"

// InputRequired is the body of a result of type [ResultInputRequired].
type InputRequired struct {
	InputRequests map[string]InputRequest `json:"inputRequests,omitempty"`
	// RequestState goes back to the server exactly as it came, if it came.
	RequestState *string `json:"requestState,omitempty"`
}

// An InputRequest is a question for the client: [MethodElicit],
// [MethodCreateMessage] or [MethodListRoots].
type InputRequest struct {
	Method string          `json:"method"`
	Params json.RawMessage `json:"params,omitempty"`
}

// An ElicitMode is a way of asking the user.
type ElicitMode string

// The modes. No mode means a form.
const (
	ElicitForm ElicitMode = "form"
	ElicitURL  ElicitMode = "url"
)

// ElicitParams asks the user to fill in a form, or to visit a URL.
type ElicitParams struct {
	Mode            ElicitMode `json:"mode,omitempty"`
	Message         string     `json:"message"`
	RequestedSchema Schema     `json:"requestedSchema,omitempty"`
	URL             string     `json:"url,omitempty"`
}

// An ElicitAction is what the user did with a question.
type ElicitAction string

// The actions.
const (
	ElicitAccept  ElicitAction = "accept"
	ElicitDecline ElicitAction = "decline"
	ElicitCancel  ElicitAction = "cancel"
)

// ElicitResult is the user's answer.
type ElicitResult struct {
	Action ElicitAction `json:"action"`
	// Content holds an accepted form: strings, numbers, booleans and lists of strings.
	Content map[string]any `json:"content,omitzero"`
}

// A Root is a directory or file that the client lets a server work in.
type Root struct {
	URI  string `json:"uri"`
	Name string `json:"name,omitempty"`
	Meta Meta   `json:"_meta,omitempty"`
}

// ListRootsResult answers [MethodListRoots].
type ListRootsResult struct {
	Roots []Root `json:"roots"`
}
