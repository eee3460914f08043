package main

import (
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/log"
)

// registry returns the handler types that a spec can name.
func registry() *engine.Registry {
	var r engine.Registry
	r.Register("log", log.New)
	return &r
}
