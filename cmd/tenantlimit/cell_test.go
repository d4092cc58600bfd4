package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

func TestValuesThatASpreadsheetKeepsAreWrittenAsTheyAre(t *testing.T) {
	for _, value := range []string{
		"", "acme", "cus_123", "Zoë", "東京", "a,b", "a;b", `a"b`, `CORP\acme`, "o'brien", "_internal", "#general", "(beta)", "ann@example.com",
		"0", "10042", "999999999999999", "3m", "7-eleven", "1password", "42a", "1e5x", "0x1f", "1234-5678", "123-45-6789",
		"marketing-1", "mayflower2", "dec-team", "january", "trueblue", "01ARZ3NDEKTSV4RRFFQ69G5FAV", "507f1f77bcf86cd799439011",
		"550e8400-e29b-41d4-a716-446655440000", "00000000-0000-0000-0000-000000000000", "12345678-1234-1234-1234-123456789012",
		"/a.B/C", "10.0.0.1", "2001:db8::/64", "user=ann",
	} {
		assert.Equal(t, value, textCell(value))
	}
}

func TestValuesThatASpreadsheetWouldChangeOrRunGetAnApostrophe(t *testing.T) {
	for kind, values := range map[string][]string{
		"formula":    {"=1+1", "+1", "-1", "-a", "@SUM(A1)", "＝1"},
		"number":     {"007", "00", "1234567890123456", "1e5", "12E345", "1.5e-3", "1.10", ".5", "5.", "1,000", "1 000", "192.168.100.200", "１２"},
		"amount":     {"5%", "5 %", "$5", "5€", "(5)", "5-", "31-%", "10-$", "1 1/2"},
		"date":       {"1-2", "1/2", "1.2.3", "2027-01", "1/2027", "2027-01-02", "1/2/2027", "MARCH1", "sept-2", "1-Jan", "2jan27", "Jan 2, 2027"},
		"time":       {"12:30", "1:2:3", "100:30", "3pm", "3 PM", "007am", "1.5pm", "2027-01-02T03:04:05", "2027-01-02 03:04"},
		"constant":   {"TRUE", "false", "WAHR", "#N/A", "#REF!"},
		"apostrophe": {"'=1", "'a"},
	} {
		for _, value := range values {
			assert.Equal(t, "'"+value, textCell(value), kind)
		}
	}
}

func TestValuesThatCannotBeReadAsTheyAreGoInQuotes(t *testing.T) {
	for value, cell := range map[string]string{
		"a\r\n=1": `"a\r\n=1"`, "\t=1": `"\t=1"`, "\x20=1": `" =1"`, "\xff": `"\xff"`, "a\u009b": `"a\u009b"`,
		"a;=1": `"a\x3b=1"`, `a; "=1`: `"a\x3b \"=1"`, `"\xff"`: `"\"\\xff\""`,
	} {
		assert.Equal(t, cell, textCell(value))
	}
}

func TestNoTenantsCellLooksLikeAnonymous(t *testing.T) {
	assert.Equal(t, `(anonymous)`, tenantCell(adminapi.WhoIs("")))
	assert.Equal(t, `"(anonymous)"`, tenantCell(adminapi.WhoIs("(anonymous)")))
	assert.Equal(t, `"\"(anonymous)\""`, tenantCell(adminapi.WhoIs(`"(anonymous)"`)))
}
