package policy

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// fill gives v, and every exported field beneath it, a value other than zero.
func fill(t *testing.T, v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int64:
		v.SetInt(1)
	case reflect.String:
		v.SetString("x")
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(t, v.Index(0))
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[Budget]() {
			v.Set(reflect.ValueOf(PerHour(1)))
		}
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(t, value)
			}
		}
	default:
		t.Fatalf("fill cannot make a %s", v.Type())
	}
}

func assertUnshared(t *testing.T, a, b reflect.Value, path string) {
	switch a.Kind() {
	case reflect.Pointer:
		assert.NotEqual(t, a.Pointer(), b.Pointer(), "%s is shared", path)
		assertUnshared(t, a.Elem(), b.Elem(), path)
	case reflect.Slice:
		assert.NotEqual(t, a.Pointer(), b.Pointer(), "%s is shared", path)
		assertUnshared(t, a.Index(0), b.Index(0), path)
	case reflect.Struct:
		for i := range a.NumField() {
			assertUnshared(t, a.Field(i), b.Field(i), path+"."+a.Type().Field(i).Name)
		}
	default:
	}
}

func TestCloneCopiesEveryField(t *testing.T) {
	original := new(Policy)
	fill(t, reflect.ValueOf(original).Elem())
	copied := original.clone()
	assert.Equal(t, original, copied)
	assertUnshared(t, reflect.ValueOf(original), reflect.ValueOf(copied), "Policy")
	assert.Equal(t, new(Policy), Policy{}.clone())
}

func TestOnlyNamesPlanReadsEveryField(t *testing.T) {
	for field := range reflect.TypeFor[Policy]().Fields() {
		if field.IsExported() {
			var p Policy
			fill(t, reflect.ValueOf(&p).Elem().FieldByIndex(field.Index))
			assert.Equal(t, field.Name == "Plan", p.onlyNamesPlan(), field.Name)
		}
	}
}

func TestSameMethodReadsEveryField(t *testing.T) {
	for field := range reflect.TypeFor[compiled.Method]().Fields() {
		if !field.IsExported() {
			continue
		}
		var m, empty compiled.Method
		value := reflect.ValueOf(&m).Elem().FieldByIndex(field.Index)
		if value.Kind() == reflect.Slice {
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
		} else {
			fill(t, value)
		}
		assert.False(t, sameMethod(&m, &empty), field.Name)
		assert.True(t, sameMethod(&m, &m), field.Name)
	}
}
