package wire

import (
	"time"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

// This file and json.go write a refusal's details directly, since reflection would cost several times as much
// as all the rest of a refusal. The tests compare both with what the generated messages give.

const (
	retryInfoType    = "type.googleapis.com/google.rpc.RetryInfo"
	quotaFailureType = "type.googleapis.com/google.rpc.QuotaFailure"
	errorInfoType    = "type.googleapis.com/google.rpc.ErrorInfo"
)

// These are field numbers from google/rpc/error_details.proto and google/protobuf/duration.proto.
const (
	retryInfoDelay = 1
	durationSecond = 1
	durationNanos  = 2

	quotaFailureViolation = 1
	violationSubject      = 1
	violationDescription  = 2
	violationQuotaID      = 5
	violationQuotaValue   = 7

	errorInfoReason   = 1
	errorInfoDomain   = 2
	errorInfoMetadata = 3
	entryKey          = 1
	entryValue        = 2
)

// usualSize has room for a refusal's details, or their JSON, unless its names are very long.
const usualSize = 768

func (f *facts) status() *status.Status {
	message := f.message()
	retryInfo := f.appendRetryInfo(make([]byte, 0, usualSize))
	quotaFailure := f.appendQuotaFailure(retryInfo[len(retryInfo):], message)
	errorInfo := f.appendErrorInfo(quotaFailure[len(quotaFailure):])
	return status.FromProto(&spb.Status{
		Code:    int32(codes.ResourceExhausted),
		Message: message,
		Details: []*anypb.Any{
			{TypeUrl: retryInfoType, Value: retryInfo},
			{TypeUrl: quotaFailureType, Value: quotaFailure},
			{TypeUrl: errorInfoType, Value: errorInfo},
		},
	})
}

func (f *facts) appendRetryInfo(b []byte) []byte {
	delay := make([]byte, 0, 32)
	delay = appendInt(delay, durationSecond, int64(f.retryAfter/time.Second))
	delay = appendInt(delay, durationNanos, int64(f.retryAfter%time.Second))
	return appendMessage(b, retryInfoDelay, delay)
}

func (f *facts) appendQuotaFailure(b []byte, message string) []byte {
	rule := text.Label(f.rule)
	violation := make([]byte, 0, 256)
	violation = appendString(violation, violationSubject, rule)
	violation = appendString(violation, violationDescription, message)
	violation = appendString(violation, violationQuotaID, rule)
	violation = appendInt(violation, violationQuotaValue, f.limit)
	return appendMessage(b, quotaFailureViolation, violation)
}

func (f *facts) appendErrorInfo(b []byte) []byte {
	b = appendString(b, errorInfoReason, errorReason)
	b = appendString(b, errorInfoDomain, errorDomain)
	for _, info := range f.info() {
		if info.value == "" {
			continue
		}
		entry := make([]byte, 0, 64)
		entry = appendString(entry, entryKey, info.key)
		entry = appendString(entry, entryValue, info.value)
		b = appendMessage(b, errorInfoMetadata, entry)
	}
	return b
}

// appendInt leaves out a zero, as proto3 does.
func appendInt(b []byte, field protowire.Number, n int64) []byte {
	if n == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), uint64(n))
}

// appendString leaves out an empty string, as proto3 does.
func appendString(b []byte, field protowire.Number, s string) []byte {
	if s == "" {
		return b
	}
	return protowire.AppendString(protowire.AppendTag(b, field, protowire.BytesType), s)
}

func appendMessage(b []byte, field protowire.Number, message []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), message)
}
