// Package suggest finds the known word that a misspelt one most resembles, for "did you mean" messages.
package suggest

import (
	"fmt"
	"slices"
	"strings"
)

var ignored = strings.NewReplacer("-", "", "_", "", " ", "")

// Closest returns the known word nearest to word, or "" if none is near. Case, dashes and underscores are ignored.
func Closest(word string, known []string) string {
	fold := func(s string) string { return ignored.Replace(strings.ToLower(s)) }
	word = fold(word)
	best, limit := "", min(len(word)/4+1, 3)
	for _, candidate := range slices.Sorted(slices.Values(known)) {
		folded := fold(candidate)
		if max(len(word)-len(folded), len(folded)-len(word)) > limit {
			continue
		}
		if d := distance(word, folded); d <= limit {
			best, limit = candidate, d-1
		}
	}
	return best
}

// Hint returns the end of a message about an unknown word. It names the closest known word, or else lists them all.
func Hint(word string, known []string) string {
	if best := Closest(word, known); best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	if len(known) == 0 {
		return "none is expected here"
	}
	return "expected one of: " + strings.Join(slices.Compact(slices.Sorted(slices.Values(known))), ", ")
}

// distance counts the insertions, deletions, substitutions and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			cost := 1
			if a[i] == b[j] {
				cost = 0
			}
			row[j+1] = min(old[j+1]+1, row[j]+1, old[j]+cost)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
