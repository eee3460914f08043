// Package e2e tests the engine as a black box, against a real API server and through a proxy that injects faults.
package e2e
