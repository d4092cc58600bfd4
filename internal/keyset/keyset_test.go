package keyset_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/keyset"
)

func TestAKeyAddedUnderAShorterWindowStaysForThatWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sets := keyset.New(0)
		sets.Add("acme", "users", "ann", time.Hour)
		time.Sleep(time.Minute)
		sets.Add("acme", "users", "ann", time.Second)
		time.Sleep(time.Second - time.Millisecond)
		assert.Equal(t, keyset.Shared, sets.Find("acme", "users", "bob", 1, time.Second))
	})
}
