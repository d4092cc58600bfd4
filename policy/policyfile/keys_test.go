package policyfile_test

import (
	"encoding/json"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// These tests find the keys by reflection, so a new one needs no line here unless
// it takes none of the samples. Its name in the file is its field's, in lower case.

// samples are the values that are tried for each key.
var samples = []string{
	`true`, `7`, `"pro"`, `"/a.B/C"`, `"method"`, `"exact"`, `"30s"`, `"month"`, `"Asia/Tokyo"`, `"2025-01-31"`,
	`{"/a.B/C": 7}`, `{"acme": {"plan": "pro"}}`, `{"pro": {"weight": 7}}`,
	`{"limit": 7, "window": "1s", "messages": {"limit": 7, "window": "1s"}}`,
}

// A Policy's keys are tried on the tenant acme, and on the plan pro for heir to inherit.
const (
	ownLayer   = `"messages": {"limit": 100}, "rules": [{"name": "r", "concurrency": 1}]`
	keysPolicy = `{
		"default": {
			"limit": 100, "window": "1h", "messages": {"limit": 100, "window": "1h"},
			"rules": [{"name": "r", "per": "key", "key": "k", "unit": "u", "limit": 100, "window": "1h"}]
		},
		"plans": {"pro": {` + ownLayer + `}, "free": {}},
		"tenants": {"acme": {"plan": "free", ` + ownLayer + `}, "heir": {"plan": "pro", "rules": [{"name": "r"}]}},
		"capacity": {"concurrency": "auto", "pools": [{"name": "p", "methods": "/a.B/*"}]}
	}`
)

// keysOf returns the path of each key beneath a struct, such as "rules.0.reserve".
func keysOf(t reflect.Type) (keys []string) {
	for f := range t.Fields() {
		name, inner := strings.ToLower(f.Name), f.Type
		if inner.Kind() == reflect.Slice && inner.Elem().Kind() == reflect.Struct {
			name, inner = name+".0", inner.Elem()
		}
		switch {
		case name == "_" || name == "fields":
		case inner == reflect.TypeFor[policy.Budget]():
			keys = append(keys, keysOf(inner)...)
		case inner.Kind() == reflect.Struct && inner.PkgPath() == t.PkgPath() && inner != reflect.TypeFor[policy.Policy]():
			for _, key := range keysOf(inner) {
				keys = append(keys, name+"."+key)
			}
		default:
			keys = append(keys, name)
		}
	}
	return keys
}

func allKeys() []string {
	keys := keysOf(reflect.TypeFor[policy.Config]())
	for _, key := range keysOf(reflect.TypeFor[policy.Policy]()) {
		keys = append(keys, "tenants.acme."+key)
	}
	return keys
}

func inheritedKeys() []string {
	return slices.DeleteFunc(keysOf(reflect.TypeFor[policy.Policy]()), func(key string) bool { return key == "plan" })
}

type object = map[string]any

// parseWith parses keysPolicy with one key set.
func parseWith(t *testing.T, key, value string) (policy.Config, error) {
	var file object
	require.NoError(t, json.Unmarshal([]byte(keysPolicy), &file))
	at, steps := file, strings.Split(strings.ReplaceAll(key, ".0", ""), ".")
	for _, step := range steps[:len(steps)-1] {
		switch inner := at[step].(type) {
		case []any:
			at = inner[0].(object)
		case object:
			at = inner
		default:
			at[step] = object{}
			at = at[step].(object)
		}
	}
	at[steps[len(steps)-1]] = json.RawMessage(value)
	if key == "plans" {
		file["tenants"] = nil
	}
	data, err := json.Marshal(file)
	require.NoError(t, err)
	return policyfile.Parse("f", data)
}

func plainConfig(t *testing.T) policy.Config {
	c, err := parseWith(t, "version", "1")
	require.NoError(t, err)
	return c
}

// sampleConfig returns keysPolicy with the key set to the first sample that changes it.
func sampleConfig(t *testing.T, key string) policy.Config {
	for _, sample := range samples {
		if c, err := parseWith(t, key, sample); err == nil && !reflect.DeepEqual(c, plainConfig(t)) {
			return c
		}
	}
	require.FailNow(t, "not parsed", "add %s to a table in schema.go, or a value that it takes to samples", key)
	return policy.Config{}
}

func newSet(t *testing.T, c policy.Config) *policy.Set {
	set, err := policy.NewSet(c, policy.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	return set
}

func tableOf(set *policy.Set) *compiled.Table { return compiled.Of(set).Load() }

// contents is a Table in a form that can be compared, which its concurrent maps cannot.
type contents struct {
	table        compiled.Table
	sampleMethod *compiled.Method
}

func contentsOf(set *policy.Set) contents {
	c := contents{*tableOf(set), tableOf(set).Methods.Find("/a.B/C")}
	c.table.Entries, c.table.Methods, c.table.Units, c.table.Keys = nil, nil, nil, nil
	return c
}

// settings is what governs a tenant, whichever layers it came from.
type settings struct {
	compiled.Settings
	rules []compiled.Rule
}

func settingsOf(set *policy.Set, tenant, plan string) settings {
	p, _ := tableOf(set).Profile(tenant, plan)
	s := settings{Settings: p.Settings}
	s.Main, s.Messages, s.Cap = withoutSource(p.Main), withoutSource(p.Messages), withoutSource(p.Cap)
	s.Rules = nil
	for _, r := range p.Rules.All() {
		s.rules = append(s.rules, withoutSource(*r))
	}
	return s
}

func withoutSource(r compiled.Rule) compiled.Rule {
	r.Source = 0
	if r.OwnCap != nil {
		r.OwnCap = new(withoutSource(*r.OwnCap))
	}
	return r
}

func forEachKey(t *testing.T, test func(t *testing.T, key string)) {
	for _, key := range allKeys() {
		t.Run(key, func(t *testing.T) { test(t, key) })
	}
}

func TestEveryKeyIsParsedAndCompiled(t *testing.T) {
	forEachKey(t, func(t *testing.T, key string) {
		with, without := contentsOf(newSet(t, sampleConfig(t, key))), contentsOf(newSet(t, plainConfig(t)))
		require.True(t, reflect.DeepEqual(without, contentsOf(newSet(t, plainConfig(t)))), "equal policies must compare equal")
		assert.False(t, reflect.DeepEqual(with, without), "the key changes nothing: see resolve, rule or compile in package policy")
	})
}

func TestEveryKeyIsInherited(t *testing.T) {
	for _, key := range inheritedKeys() {
		t.Run(key, func(t *testing.T) {
			set := newSet(t, sampleConfig(t, "plans.pro."+key))
			inherited := settingsOf(set, "heir", "")
			assert.Equal(t, settingsOf(set, "unlisted", "pro"), inherited)
			assert.NotEqual(t, settingsOf(newSet(t, plainConfig(t)), "heir", ""), inherited, "see resolve or rule in package policy")
		})
	}
}

// erase zeroes all the memory that v can reach.
func erase(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for f, field := range v.Fields() {
			if f.IsExported() {
				erase(field)
			}
		}
	case reflect.Pointer:
		erase(v.Elem())
	case reflect.Slice, reflect.Map:
		for _, item := range v.Seq2() {
			erase(item)
		}
		v.Clear()
	}
	if v.CanSet() {
		v.SetZero()
	}
}

func TestEveryKeyIsCloned(t *testing.T) {
	forEachKey(t, func(t *testing.T, key string) {
		var tables []contents
		var entries []settings
		for _, erased := range []bool{false, true} {
			c := sampleConfig(t, key)
			set, fromCode := newSet(t, c), newSet(t, plainConfig(t))
			require.NoError(t, fromCode.SetTenant("code", c.Tenants["acme"]))
			if erased {
				erase(reflect.ValueOf(&c))
			}
			// A first entry publishes the table again, and a new Config compiles the entries again.
			require.NoError(t, set.SetTenant("first", policy.Policy{}))
			require.NoError(t, fromCode.Replace(plainConfig(t)))
			tables, entries = append(tables, contentsOf(set)), append(entries, settingsOf(fromCode, "code", ""))
		}
		assert.True(t, reflect.DeepEqual(tables[0], tables[1]), "the Set shares memory with its Config")
		assert.Equal(t, entries[0], entries[1], "the Set shares memory with an entry: see unshare in package policy")
	})
}

// A schema is as much of a JSON schema as says which keys there are.
type schema struct {
	Ref                     string `json:"$ref"`
	AllOf                   []schema
	Items                   *schema
	Properties, Definitions map[string]schema
	AdditionalProperties    json.RawMessage
}

func (s schema) allows(root schema, path []string) bool {
	if len(path) == 0 {
		return true
	}
	var values schema
	switch property, listed := s.Properties[path[0]]; {
	case listed:
		return property.allows(root, path[1:])
	case s.Ref != "":
		return root.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")].allows(root, path)
	case s.Items != nil:
		return s.Items.allows(root, path[1:])
	case json.Unmarshal(s.AdditionalProperties, &values) == nil:
		return values.allows(root, path[1:])
	}
	return slices.ContainsFunc(s.AllOf, func(part schema) bool { return part.allows(root, path) })
}

func TestEveryKeyIsInTheSchema(t *testing.T) {
	data, err := os.ReadFile("../../docs/policy.schema.json")
	require.NoError(t, err)
	var root schema
	require.NoError(t, json.Unmarshal(data, &root))
	keys := allKeys()
	for _, key := range inheritedKeys() {
		keys = append(keys, "plans.pro."+key)
	}
	for _, key := range keys {
		assert.True(t, root.allows(root, strings.Split(key, ".")), "%s is not in the schema", key)
	}
}
