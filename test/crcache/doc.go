// Package crcache holds the proofs of the crcache module that need other code than its own: controller-runtime's test
// suite, other versions of client-go and controller-runtime, and a program outside the checkout.
//
// "make test-crcache" also runs test/interop/dropin and test/interop/differential with TEST_CRCACHE=1. That makes any
// test start the builds of Trainer and JobSet that test/tools/with-crcache.sh makes, with a SpillDir and no spec.
package crcache
