package cli

import (
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/hook"
	"github.com/watchwright/watchwright/handlers/kfdef"
	"github.com/watchwright/watchwright/handlers/kueue"
	"github.com/watchwright/watchwright/handlers/log"
	"github.com/watchwright/watchwright/handlers/mpi"
	"github.com/watchwright/watchwright/handlers/trainjob"
)

// registry returns the handler types that a spec can name.
func registry() *engine.Registry {
	var r engine.Registry
	r.Register("kueue", kueue.New)
	r.Register("log", log.New)
	r.Register("mpi", mpi.New)
	r.Register("trainjob", trainjob.New)
	r.Register("hook", hook.New)
	r.Register("kfdef", kfdef.New)
	return &r
}
