package text

import (
	"fmt"
	"strings"
)

const maxChoices = 30

// Choices lists the names that a message offers in place of an unknown one. A long list is cut short.
func Choices(names []string) string {
	var shown []string
	for _, name := range names[:min(len(names), maxChoices)] {
		shown = append(shown, Printable(name))
	}
	list := strings.Join(shown, ", ")
	if len(names) > maxChoices {
		list += fmt.Sprintf(" and %d more", len(names)-maxChoices)
	}
	return list
}
