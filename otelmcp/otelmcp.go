// Package otelmcp traces and times MCP requests with OpenTelemetry, after the
// semantic conventions for MCP. One [Middleware] fits servers and clients, and
// carries the trace from one to the other in _meta.
package otelmcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0" // the last to have MCP
	"go.opentelemetry.io/otel/semconv/v1.41.0/mcpconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const scope = "github.com/towpath-mcp/towpath/otelmcp"

// Options configure [Middleware]. The zero value is ready to use.
type Options struct {
	// TracerProvider and MeterProvider are the global ones by default.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Propagator reads and writes _meta. The default is W3C Trace Context without
	// baggage, which would go to every server that a client calls.
	Propagator propagation.TextMapPropagator
	// Attributes are added to every span and measurement, such as server.address.
	Attributes []attribute.KeyValue
	// RecordContent puts the arguments and results of tools on spans. They may hold secrets.
	RecordContent bool
}

// Middleware returns middleware that gives each request a span and records its
// duration: as a client's within a [client.Client], and as a server's anywhere
// else. opts may be nil.
func Middleware(opts *Options) transport.Middleware {
	o := *cmp.Or(opts, new(Options))
	o.Propagator = cmp.Or[propagation.TextMapPropagator](o.Propagator, propagation.TraceContext{})
	tracer := cmp.Or(o.TracerProvider, otel.GetTracerProvider()).Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
	meter := cmp.Or(o.MeterProvider, otel.GetMeterProvider()).Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	buckets := metric.WithExplicitBucketBoundaries(0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
	sent, sentErr := mcpconv.NewClientOperationDuration(meter, buckets)
	received, receivedErr := mcpconv.NewServerOperationDuration(meter, buckets)
	if err := errors.Join(sentErr, receivedErr); err != nil {
		otel.Handle(err) // the histograms then record nothing
	}
	return func(next transport.Handler) transport.Handler {
		return &handler{o, next, tracer, sent.Inst(), received.Inst()}
	}
}

type handler struct {
	Options
	next           transport.Handler
	tracer         trace.Tracer
	sent, received metric.Float64Histogram
}

var errPanic = errors.New("the handler panicked")

func (h *handler) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
	started, c := time.Now(), client.FromContext(ctx)
	common := slices.Concat(h.Attributes, describeHop(req, c))
	name, target := describeTarget(req)
	method := semconv.McpMethodNameKey.String(clip(req.Method))
	histogram, kind, links := h.sent, trace.SpanKindClient, []trace.Link(nil)
	if c == nil {
		histogram, kind = h.received, trace.SpanKindServer
		ambient := trace.LinkFromContext(ctx) // such as that of the HTTP request
		ctx = h.extract(ctx, req)
		if ambient.SpanContext.IsValid() && !ambient.SpanContext.Equal(trace.SpanContextFromContext(ctx)) {
			links = append(links, ambient)
		}
	}
	ctx, span := h.tracer.Start(ctx, name, trace.WithSpanKind(kind), trace.WithLinks(links...),
		trace.WithAttributes(append(slices.Concat(common, target), method)...))
	defer span.End()
	if c != nil {
		req = h.inject(ctx, req)
	} else if !req.ID.IsZero() { // a client's connection chooses the id later, for each attempt
		span.SetAttributes(semconv.JSONRPCRequestID(clip(strings.Trim(req.ID.String(), `"`))))
	}
	defer func() {
		failure, code := describeFailure(span, req, &res, err)
		// Each URI would be a new series, and so would each made-up name, which is refused with a code.
		switch {
		case code == jsonrpc.CodeMethodNotFound, c == nil && req.ID.IsZero():
			method, target = semconv.McpMethodNameKey.String("_OTHER"), nil
		case code != 0 && code != jsonrpc.CodeInternalError, req.Method == mcp.MethodReadResource:
			target = nil
		}
		histogram.Record(ctx, time.Since(started).Seconds(), metric.WithAttributes(append(slices.Concat(common, target, failure), method)...))
	}()

	err = errPanic // unless the call returns
	res, err = h.next.Handle(ctx, req, n)
	if h.RecordContent && req.Method == mcp.MethodCallTool && span.IsRecording() {
		span.SetAttributes(semconv.GenAIToolCallArgumentsKey.String(string(req.Params.Get("arguments"))))
		if err == nil && res.Type != mcp.ResultInputRequired && !isToolError(&res) {
			span.SetAttributes(semconv.GenAIToolCallResultKey.String(string(res.Body.JSON())))
		}
	}
	return res, err
}

// extract returns ctx with the trace that req carries.
func (h *handler) extract(ctx context.Context, req *transport.Request) context.Context {
	carrier := propagation.MapCarrier{}
	for _, name := range h.Propagator.Fields() {
		carrier[name], _ = req.Meta.Extra.Text(name)
	}
	return h.Propagator.Extract(ctx, carrier)
}

// inject returns a copy of req that carries the trace of ctx.
func (h *handler) inject(ctx context.Context, req *transport.Request) *transport.Request {
	out, carrier := *req, propagation.MapCarrier{}
	if h.Propagator.Inject(ctx, carrier); carrier["traceparent"] != "" {
		out.Meta.Extra = out.Meta.Extra.Without("tracestate") // a relayed one may belong to another trace
	}
	for name, value := range carrier {
		encoded, _ := json.Marshal(value) // a string always encodes
		out.Meta.Extra = out.Meta.Extra.With(name, encoded)
	}
	return &out
}

func describeHop(req *transport.Request, c *client.Client) []attribute.KeyValue {
	revision := semconv.McpProtocolVersion(string(req.Meta.Revision))
	switch {
	case c != nil && req.Method == mcp.MethodDiscover: // which may be what settles the revision
		return nil
	case c != nil:
		revision = semconv.McpProtocolVersion(string(c.Revision()))
	case req.Transport == transport.KindStdio:
		return []attribute.KeyValue{revision, semconv.NetworkTransportPipe}
	case req.Header != nil:
		return []attribute.KeyValue{revision, semconv.NetworkTransportTCP, semconv.NetworkProtocolName("http")}
	}
	return []attribute.KeyValue{revision}
}

// describeTarget returns the span's name, and what the request is about.
func describeTarget(req *transport.Request) (string, []attribute.KeyValue) {
	switch name := clip(req.Name); req.Method {
	case mcp.MethodCallTool:
		return req.Method + " " + name, []attribute.KeyValue{semconv.GenAIToolName(name), semconv.GenAIOperationNameExecuteTool}
	case mcp.MethodGetPrompt:
		return req.Method + " " + name, []attribute.KeyValue{semconv.GenAIPromptName(name)}
	case mcp.MethodReadResource:
		return req.Method, []attribute.KeyValue{semconv.McpResourceURI(name)}
	}
	return clip(req.Method), nil
}

// describeFailure marks the span if the request failed, and returns how and with which code.
func describeFailure(span trace.Span, req *transport.Request, res *transport.Result, err error) (failure []attribute.KeyValue, code int) {
	kind, message := "_OTHER", fmt.Sprint(err)
	switch wire, coded := errors.AsType[*jsonrpc.Error](err); {
	case coded:
		code, kind, message = wire.Code, strconv.Itoa(wire.Code), wire.Message
		failure = append(failure, semconv.RPCResponseStatusCode(kind))
	case err == nil && req.Method == mcp.MethodCallTool && isToolError(res):
		kind, message = "tool_error", "" // the text is a result
	case err == nil, req.Method == mcp.MethodListen && (errors.Is(err, context.Canceled) || errors.Is(err, transport.ErrClosed)):
		return nil, 0
	case errors.Is(err, context.DeadlineExceeded):
		kind = "timeout"
	case errors.Is(err, context.Canceled):
		kind = "cancelled"
	}
	failure = append(failure, semconv.ErrorTypeKey.String(kind))
	span.SetStatus(codes.Error, clip(message))
	span.SetAttributes(failure...)
	return failure, code
}

func isToolError(res *transport.Result) bool { return string(res.Body.Get("isError")) == "true" }

// clip bounds a peer's text.
func clip(text string) string { return fmt.Sprintf("%.512s", text) }
