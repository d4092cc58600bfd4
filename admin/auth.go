package admin

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// An Access is what a request needs to be allowed.
type Access uint8

// The kinds of access.
const (
	// Read allows viewing tenants, overrides, totals and health.
	Read Access = iota + 1
	// Write also allows setting and clearing overrides, resetting usage, granting units, clearing the shadow
	// list, and seeing keys' values in totals.
	Write
)

// ErrForbidden is an [Authorizer]'s answer to a caller whom it knows, but who
// lacks the access. That is a 403, and any other error a 401.
var ErrForbidden = errors.New("admin: forbidden")

// An Authorizer decides whether r may have the access that it needs. If so, it
// returns who the caller is, for the log and for [policy.Override.By].
type Authorizer func(r *http.Request, need Access) (who string, err error)

// A Token is one caller's secret.
type Token struct {
	_ struct{}

	// Name says who holds the token.
	Name string
	// Secret has at least 16 characters, and should be random.
	Secret string
	Access Access
}

const minSecret = 16

// BearerTokens authorizes by "Authorization: Bearer SECRET". So that a browser
// can open the status page, a secret also works for reading as the password of
// basic authentication, with any user name.
func BearerTokens(tokens ...Token) (Authorizer, error) {
	if len(tokens) == 0 {
		return nil, errors.New("admin: no token was given")
	}
	// Looking up a digest takes no longer for a guess that is nearly right.
	byDigest := map[[sha256.Size]byte]Token{}
	for _, t := range tokens {
		digest := sha256.Sum256([]byte(t.Secret))
		switch other, repeated := byDigest[digest]; {
		case t.Name == "":
			return nil, errors.New("admin: a token has no name")
		case len(t.Secret) < minSecret || strings.ContainsFunc(t.Secret, func(r rune) bool { return r <= ' ' || r > '~' }):
			return nil, fmt.Errorf("admin: token %q needs a secret of at least %d ASCII characters, with no space or newline", t.Name, minSecret)
		case t.Access != Read && t.Access != Write:
			return nil, fmt.Errorf("admin: token %q needs Read or Write access", t.Name)
		case repeated:
			return nil, fmt.Errorf("admin: tokens %q and %q have the same secret", other.Name, t.Name)
		}
		byDigest[digest] = t
	}
	return func(r *http.Request, need Access) (string, error) {
		secret, most := credentials(r)
		switch t, known := byDigest[sha256.Sum256([]byte(secret))]; {
		case !known:
			return "", errors.New("admin: unknown token")
		case need > min(t.Access, most):
			return "", ErrForbidden
		default:
			return t.Name, nil
		}
	}, nil
}

// credentials caps what a browser sends by itself at reading.
func credentials(r *http.Request) (secret string, most Access) {
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret), Write
	}
	_, secret, _ = r.BasicAuth()
	return secret, Read
}
