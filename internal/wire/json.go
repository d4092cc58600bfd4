package wire

import (
	"bytes"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

func (f *facts) json() string {
	message := f.message()
	b := make([]byte, 0, usualSize)
	b = append(b, `{"code":`...)
	b = strconv.AppendInt(b, int64(codes.ResourceExhausted), 10)
	b = appendMember(b, "message", message)

	b = append(b, `,"details":[{"@type":"`+retryInfoType+`","retryDelay":"`...)
	b = appendDuration(b, f.retryAfter)

	b = append(b, `"},{"@type":"`+quotaFailureType+`","violations":[{`...)
	rule := text.Label(f.rule)
	b = appendMember(b, "subject", rule)
	b = appendMember(b, "description", message)
	b = appendMember(b, "quotaId", rule)
	if f.limit != 0 {
		b = appendMember(b, "quotaValue", decimal(f.limit))
	}

	b = append(b, `}]},{"@type":"`+errorInfoType+`","reason":"`+errorReason+`","domain":"`+errorDomain+`","metadata":{`...)
	for _, info := range f.info() {
		b = appendMember(b, info.key, info.value)
	}
	return string(append(b, `}}]}`...))
}

// appendMember adds a string to the object that b ends in, unless it is empty. The key must need no escapes.
func appendMember(b []byte, key, value string) []byte {
	if value == "" {
		return b
	}
	if b[len(b)-1] != '{' {
		b = append(b, ',')
	}
	b = append(b, '"')
	b = append(b, key...)
	b = append(b, `":"`...)
	b = appendEscaped(b, value)
	return append(b, '"')
}

// appendEscaped adds s, which is valid UTF-8, to a JSON string.
func appendEscaped(b []byte, s string) []byte {
	const hex = "0123456789abcdef"
	copied := 0
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '"' || c == '\\' {
			b = append(b, s[copied:i]...)
			b = append(b, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
			copied = i + 1
		}
	}
	return append(b, s[copied:]...)
}

// appendDuration writes d as protobuf's JSON does: in seconds, with 0, 3, 6 or 9 decimals.
func appendDuration(b []byte, d time.Duration) []byte {
	if d < 0 {
		b = append(b, '-')
		d = d.Abs()
	}
	b = strconv.AppendInt(b, int64(d/time.Second), 10)
	if fraction := d % time.Second; fraction > 0 {
		// Adding a second keeps the fraction's leading zeros. Its 1 becomes the point.
		point := len(b)
		b = strconv.AppendInt(b, int64(time.Second+fraction), 10)
		b[point] = '.'
		for bytes.HasSuffix(b, []byte("000")) {
			b = b[:len(b)-3]
		}
	}
	return append(b, 's')
}
