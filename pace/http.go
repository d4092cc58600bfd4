package pace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

const (
	// maxRefusalBody is how much of a 429 is read to find its status.
	maxRefusalBody = 16 << 10
	// maxPathKey is how much of a path tells it from others.
	maxPathKey = 256
	// minIDLength is the length from which a segment of a path that has a digit is taken for an id.
	minIDLength = 8
)

// Transport paces HTTP requests to a server that uses httplimit or the gateway. A nil next is [http.DefaultTransport].
//
// A refused request is sent again if it has no body, or has GetBody, which [http.NewRequest] sets for a body
// in memory. Any other refused request returns its 429. A request that would have to wait past its deadline
// also returns a 429, perhaps without being sent. The wait counts towards [http.Client.Timeout].
func (p *Pacer) Transport(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	return &transport{pacer: p, next: next}
}

type transport struct {
	pacer *Pacer
	next  http.RoundTripper
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	c := t.pacer.newCall(r.Context(), methodKey{server: strings.Clone(r.URL.Host), name: r.Method + " " + routeOf(r.URL.Path)})
	hasBody := r.Body != nil && r.Body != http.NoBody
	c.mayBeLost = hasBody && r.GetBody == nil
	for body := r.Body; ; {
		a, err := c.begin(r.Context())
		if err != nil {
			if hasBody {
				_ = body.Close() // Nothing has read it.
			}
			return unsent(r, err)
		}
		response, err := t.next.RoundTrip(pacedCopy(r, body))
		if err != nil {
			c.end(a, noReply)
			return nil, err
		}
		if again := c.end(a, httpReply(response)); !again {
			return response, nil
		}
		if hasBody {
			if r.GetBody == nil {
				return response, nil
			}
			if body, err = r.GetBody(); err != nil {
				return response, nil //nolint:nilerr // The body cannot be sent again, so the refusal stands.
			}
		}
		_ = response.Body.Close() // It has been read.
	}
}

// CloseIdleConnections lets [http.Client.CloseIdleConnections] reach the next transport.
func (t *transport) CloseIdleConnections() {
	if next, ok := t.next.(interface{ CloseIdleConnections() }); ok {
		next.CloseIdleConnections()
	}
}

// pacedCopy returns r with this body, and with the header that asks httplimit to say if a handler ran.
func pacedCopy(r *http.Request, body io.ReadCloser) *http.Request {
	r = r.Clone(r.Context())
	r.Body = body
	if r.Header == nil {
		r.Header = http.Header{}
	}
	r.Header.Set(wire.HTTPPaced, "1")
	return r
}

// routeOf leaves the ids out of a path, so that what is learned of /items/1 holds for /items/2.
func routeOf(path string) string {
	segments := strings.Split(path[:min(len(path), maxPathKey)], "/")
	for i, segment := range segments {
		const digits = "0123456789"
		isNumber := strings.Trim(segment, digits) == ""
		if strings.ContainsAny(segment, digits) && (isNumber || len(segment) >= minIDLength) && !strings.ContainsAny(segment, ".:") {
			segments[i] = "*"
		}
	}
	return strings.Join(segments, "/")
}

func httpReply(response *http.Response) reply {
	var err error
	if response.StatusCode == http.StatusTooManyRequests && response.Header.Get(wire.HTTPAdmitted) == "" {
		err = peekStatus(response)
	}
	return readReply(err, response.Header.Values)
}

// peekStatus returns the status in a response's body, or nil. It leaves the whole body to be read.
func peekStatus(response *http.Response) error {
	var start bytes.Buffer
	_, _ = start.ReadFrom(io.LimitReader(response.Body, maxRefusalBody)) // The caller meets any error again.
	body := start.Bytes()
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&start, response.Body), response.Body}

	// The gateway wraps the status of a stream.
	var wrapped struct {
		Error json.RawMessage `json:"error"`
	}
	if json.Unmarshal(body, &wrapped) == nil && wrapped.Error != nil {
		body = wrapped.Error
	}
	var s spb.Status
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, &s) != nil {
		return nil //nolint:nilerr // It is some other 429.
	}
	return status.ErrorProto(&s)
}

// unsent answers a request that did not get its turn, as the server would have.
func unsent(r *http.Request, cause error) (*http.Response, error) {
	refusal, ok := errors.AsType[*wire.Refusal](cause)
	if !ok {
		return nil, cause
	}
	header := http.Header{"Content-Type": {"application/json"}}
	wire.SetHeaders(header, new(refusal.Decision()), time.Now().UnixNano(), true)
	const code = http.StatusTooManyRequests
	return &http.Response{
		Status:        fmt.Sprint(code, " ", http.StatusText(code)),
		StatusCode:    code,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        header,
		Body:          io.NopCloser(strings.NewReader(refusal.JSON())),
		ContentLength: int64(len(refusal.JSON())),
		Request:       r,
	}, nil
}
