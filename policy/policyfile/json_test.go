package policyfile_test

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

// jsonWithTenant has the tenant's id, as it is spelled, on line 2.
func jsonWithTenant(spelling string) string {
	return `{"default": {"limit": 5, "window": "1m"},` + "\n" + `"tenants": {"` + spelling + `": {"limit": 7}}}`
}

func TestJSONStringsAreReadAsJSONReadsThem(t *testing.T) {
	for name, spelling := range map[string]string{
		"surrogate pair":        `a\ud83d\ude00b`,
		"in capitals":           `\uD83D\uDE00`,
		"escaped backslash":     `\\ud83d`,
		"every short escape":    `\"\\\/\b\f\n\r\t\u0000`,
		"delete":                "a\x7fb",
		"C1 control":            "a\u0092b",
		"next line":             "a\u0085b",
		"line separator":        "a \u2028 b",
		"noncharacter":          "a\uffffb",
		"byte order mark":       "a\ufeffb",
		"replacement character": "\ufffd",
		"the same, escaped":     `\uFFFD`,
		"merge key":             "<<",
		"long key":              strings.Repeat("x", 2000),
	} {
		t.Run(name, func(t *testing.T) {
			var want string
			require.NoError(t, json.Unmarshal([]byte(`"`+spelling+`"`), &want))
			assert.Equal(t, []string{want}, slices.Collect(maps.Keys(harness.Parse(t, jsonWithTenant(spelling)).Tenants)))
		})
	}
}

func TestJSONMayBeLaidOutAndSavedInAnyWay(t *testing.T) {
	plain := jsonWithTenant(`\ud83d\ude00`)
	utf16LE, _ := binary.Append([]byte{0xff, 0xfe}, binary.LittleEndian, utf16.Encode([]rune(plain)))
	for name, text := range map[string]string{
		"tabs":                   "\t" + strings.ReplaceAll(plain, " ", "\n\t") + "\n\t",
		"a break before a colon": strings.ReplaceAll(plain, ":", "\r\n:"),
		"no space":               strings.ReplaceAll(plain, " ", ""),
		"byte order mark":        "\ufeff" + plain,
		"UTF-16":                 string(utf16LE),
		"null section":           strings.Replace(plain, "{", `{"anonymous": null, "exempt": [], `, 1),
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, policy.Config{
				Default: policy.Policy{Budget: policy.PerMinute(5)},
				Tenants: map[string]policy.Policy{"😀": {Budget: policy.Budget{}.WithLimit(7)}},
			}, harness.Parse(t, text))
		})
	}
}

func TestAMistakeInJSONGivesItsLine(t *testing.T) {
	for text, want := range map[string]string{
		jsonWithTenant(`a\ud83d`):                                     "f:2: not text: a \\u escape is half of a surrogate pair",
		strings.Replace(jsonWithTenant(`\ud83d\ude00`), "7", "7,", 1): "only if the whole file is valid JSON",
		"// limits\n" + jsonWithTenant("a"):                           "line 1 starts with //",
		jsonWithTenant("caf\xe9"):                                     "f:2: not text",
		jsonWithTenant(`a": {},` + "\r\n" + `"\u0061`):                "f:3: a: is repeated: it is also on line 2",
		strings.Replace(jsonWithTenant("a"), "7", "7.5", 1):           `f:2: limit: "7.5" is not a whole number`,
		strings.Replace(jsonWithTenant("a"), "7", "true", 1):          `f:2: limit: "true" is not a whole number`,
		strings.Replace(jsonWithTenant("a"), "7", "-1", 1):            "f:2: tenants.a.limit: -1 is out of range",
		strings.Replace(jsonWithTenant("a"), "7", "[7, 8]", 1):        "f:2: limit: must be a single value",
	} {
		if got := mistakes(t, text); assert.Len(t, got, 1, text) {
			assert.Contains(t, got[0], want)
		}
	}
}
