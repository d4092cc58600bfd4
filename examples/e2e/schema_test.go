package e2e_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

func policySchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile("../../docs/policy.schema.json")
	require.NoError(t, err)
	return schema
}

func checkSchema(t *testing.T, schema *jsonschema.Schema, file string) error {
	t.Helper()
	var document map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(file), &document), file)
	// An editor takes a date for text, as YAML 1.2 does, and so does JSON.
	text, err := json.Marshal(document)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &document))
	return schema.Validate(document)
}

func checkLoader(file string) error {
	_, err := policyfile.Parse("limits.yaml", []byte(file))
	return err
}

func readText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// manualBlocks returns the fenced blocks of docs/policy.md in one language.
func manualBlocks(t *testing.T, language string) (blocks []string) {
	t.Helper()
	fence := regexp.MustCompile("(?s)```" + language + "\n(.*?)```")
	for _, match := range fence.FindAllStringSubmatch(readText(t, "../../docs/policy.md"), -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(t, blocks)
	return blocks
}

func wrongOnPurpose(block string) bool { return strings.HasPrefix(block, "# This file is wrong.") }

const soundDefault = "default: {limit: 600, window: 1m}\n"

func TestGoodFilesPassSchemaAndLoader(t *testing.T) {
	schema := policySchema(t)
	for _, file := range append(slices.DeleteFunc(manualBlocks(t, "yaml"), wrongOnPurpose),
		readText(t, "../limits.yaml"),
		readText(t, "../server/limits.yaml"),
		"default: {limit: 0}",
		soundDefault+"tenants: {acme: {period: day, unlimited: true}}",
		"default: {limit: 5, period: month, zone: Etc/GMT+5, anchor: '2025-01-31', rules: [{name: r, concurrency: 1, fleet: true}]}",
		"default: {limit: 0, weight: 2}\ncapacity: {concurrency: auto, max: 500, wait: 0s, streams: /a.B/*, except: [/a.B/C], shadow: true}",
		soundDefault+"capacity: {max: 9, wait: 1s, pools: [{name: a, methods: /a.B/*, concurrency: auto}, {name: b, methods: [/a.C/*], concurrency: 2}]}",
		soundDefault+"capacity: {concurrency: auto, pools: [{name: a, methods: /a.B/*, max: 9, wait: 0s, streams: /a.B/*, except: [], shadow: true}]}",
		soundDefault+"capacity: {concurrency: 8, pools: }",
		"default: {unlimited: true}\nanonymous: {limit: '6_000', window: 1d1.5h}",
		"default: {limit: 1000000000000, window: 366d, concurrency: 1000000000}",
		soundDefault+"anonymous:\nplans:\ncosts:\nexempt:\ntenants: {a: , b: {rules: , messages: }}",
		soundDefault+"anonymous: {concurrency: unlimited, rules: [{name: r, methods: /a.B/C, limit: 0}]}\nexempt: /a.B/*",
	) {
		assert.NoError(t, checkSchema(t, schema, file), file)
		assert.NoError(t, checkLoader(file), file)
	}
}

func TestTheManualShowsTheLoadersErrors(t *testing.T) {
	blocks := manualBlocks(t, "yaml")
	wrong := slices.IndexFunc(blocks, wrongOnPurpose)
	require.NotEqual(t, -1, wrong)
	assert.EqualError(t, checkLoader(blocks[wrong]), strings.TrimSpace(manualBlocks(t, "text")[0]))
}

func TestBadFilesFailSchemaAndLoader(t *testing.T) {
	tenant := func(keys string) string { return soundDefault + "tenants: {acme: {" + keys + "}}" }
	rule := func(keys string) string { return tenant("rules: [{limit: 1, window: 1s, " + keys + "}]") }
	pool := func(keys string) string { return soundDefault + "capacity: {pools: [{" + keys + "}]}" }
	schema := policySchema(t)
	for _, file := range []string{
		"version: 1",
		"default:",
		"default: {limit: 600}",
		"default: {unlimited: false}",
		soundDefault + "version: 2",
		soundDefault + "anonymous: {plan: pro}\nplans: {pro: {}}",
		soundDefault + "plans: {a: {}, b: {plan: a}}",
		soundDefault + "tenants: [acme]",
		soundDefault + "tenants: {'': {}}",
		soundDefault + "costs: {/a.B/C: 0}",
		soundDefault + "costs: {Query: 5}",
		soundDefault + "exempt: [/a.B/Get*]",
		soundDefault + "refusals: {hold: -1s}",
		soundDefault + "capacity: {concurrency: 0}",
		soundDefault + "capacity: {concurrency: 1000001}",
		soundDefault + "capacity: {wait: 1s}",
		soundDefault + "capacity: {concurrency: 8, max: 9}",
		soundDefault + "capacity: {concurrency: 8, wait: -1s}",
		soundDefault + "capacity: {concurrency: 8, except: [Await]}",
		soundDefault + "capacity: {wait: 1s, pools: []}",
		soundDefault + "capacity: {max: 9, pools: [{name: a, methods: /a.B/*, concurrency: 1}]}",
		pool("methods: /a.B/*, concurrency: 1"),
		pool("name: a b, methods: /a.B/*, concurrency: 1"),
		pool("name: a, concurrency: 1"),
		pool("name: a, methods: [], concurrency: 1"),
		pool("name: a, methods: Get, concurrency: 1"),
		pool("name: a, methods: /a.B/*"),
		pool("name: a, methods: /a.B/*, concurrency: 0"),
		pool("name: a, methods: /a.B/*, concurrency: 1, max: 9"),
		tenant("weight: 0"),
		tenant("weight: 1001"),
		tenant("limit: -1"),
		tenant("limit: 1.5"),
		tenant("limit: 1000000000001"),
		tenant("limit: unlimited"),
		tenant("limit: "),
		tenant("window: 60"),
		tenant("window: 1 minute"),
		tenant("burst: 0"),
		tenant("period: fortnight"),
		tenant("period: day, window: 1d"),
		tenant("period: day, algorithm: exact"),
		tenant("window: 1d, unlimited: true"),
		tenant("zone: Local"),
		tenant("zone: New York"),
		tenant("anchor: 31/01/2025"),
		tenant("algorithm: gcra"),
		tenant("unlimited: true, limit: 5"),
		tenant("shadow: maybe"),
		tenant("concurrency: 0"),
		tenant("concurrency: 1000000001"),
		tenant("messages: 100"),
		tenant("messages: {unlimited: true, window: 1s}"),
		tenant("rules: {name: r}"),
		rule("per: method"),
		rule("name: main"),
		rule("name: a b"),
		rule("name: " + strings.Repeat("r", 64)),
		rule("name: r, per: ip"),
		rule("name: r, methods: []"),
		rule("name: r, methods: [a.B/C]"),
		rule("name: r, unlimited: true"),
	} {
		assert.Error(t, checkSchema(t, schema, file), file)
		assert.Error(t, checkLoader(file), file)
	}
}

// definition follows references to the schema that lists the keys or items.
func definition(s *jsonschema.Schema) *jsonschema.Schema {
	switch {
	case s.Ref != nil:
		return definition(s.Ref)
	case s.Properties == nil && len(s.AllOf) == 1:
		return definition(s.AllOf[0])
	}
	return s
}

// eachMapping visits every mapping with fixed keys that s describes. A place is
// a file with %s where that mapping goes.
func eachMapping(s *jsonschema.Schema, place string, visit func(place string, keys []string)) {
	s = definition(s)
	if s.Properties != nil {
		visit(place, slices.Collect(maps.Keys(s.Properties)))
	}
	for key, value := range s.Properties {
		eachMapping(value, fmt.Sprintf(place, "{"+key+": %s}"), visit)
	}
	if value, ok := s.AdditionalProperties.(*jsonschema.Schema); ok {
		eachMapping(value, fmt.Sprintf(place, "{x: %s}"), visit)
	}
	if item, ok := s.Items.(*jsonschema.Schema); ok {
		eachMapping(item, fmt.Sprintf(place, "[%s]"), visit)
	}
}

func TestSchemaAndLoaderHaveTheSameKeys(t *testing.T) {
	offer, separator := regexp.MustCompile(`bogus: unknown key: use (.*)`), regexp.MustCompile(`, | or `)
	schema, places := policySchema(t), 0
	eachMapping(schema, "%s", func(place string, keys []string) {
		places++
		bogus := fmt.Sprintf(place, "{bogus: 1}")
		assert.ErrorContains(t, checkSchema(t, schema, bogus), "'bogus' not allowed", place)

		offered := offer.FindStringSubmatch(fmt.Sprint(checkLoader(bogus)))
		require.NotNil(t, offered, place)
		assert.ElementsMatch(t, keys, separator.Split(offered[1], -1), place)
		for _, key := range keys {
			assert.NotContains(t, fmt.Sprint(checkLoader(fmt.Sprintf(place, "{"+key+": 1}"))), "unknown key", place)
		}
	})
	assert.Equal(t, 4+4*3, places, "the top level, the capacity, a pool, the refusals, and four layers with their rules and messages")
}
