// Package crcache holds the proofs of the crcache module that need other code than its own: controller-runtime's test
// suite, other versions of controller-runtime, and a program outside the checkout.
package crcache
