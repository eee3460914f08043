// Package behaviour tests crcache against a real API server. These tests are not in its module, because they need the main
// module, which crcache must not require.
package behaviour
