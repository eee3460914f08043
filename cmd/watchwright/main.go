// Command watchwright runs handlers on the Kubernetes objects that a watch spec selects.
package main

import (
	"github.com/watchwright/watchwright/cli"
	"github.com/watchwright/watchwright/cli/childrencmd"
	"github.com/watchwright/watchwright/cli/hookcmd"
	"github.com/watchwright/watchwright/cli/templatecmd"
	"github.com/watchwright/watchwright/cli/testcmd"
	"github.com/watchwright/watchwright/cli/trainercmd"
	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/hook"
	"github.com/watchwright/watchwright/handlers/kfdef"
	"github.com/watchwright/watchwright/handlers/kueue"
	"github.com/watchwright/watchwright/handlers/log"
	"github.com/watchwright/watchwright/handlers/metrics"
	"github.com/watchwright/watchwright/handlers/mpi"
	"github.com/watchwright/watchwright/handlers/restart"
	"github.com/watchwright/watchwright/handlers/template"
	"github.com/watchwright/watchwright/handlers/trainjob"
)

// stamped is the version. A build that cannot see the repository sets it with -ldflags "-X main.stamped=v1.2.3".
var stamped string

func main() {
	var registry engine.Registry
	registry.Register("hook", hook.New)
	registry.Register("kfdef", kfdef.New)
	registry.Register("kueue", kueue.New)
	registry.Register("log", log.New)
	registry.Register("metrics", metrics.New)
	registry.Register("mpi", mpi.New)
	registry.Register("restart", restart.New)
	registry.Register("template", template.New)
	registry.Register("trainjob", trainjob.New)
	cli.Main(&registry, cli.WithVersion(stamped), trainercmd.Add, templatecmd.Add, testcmd.Add, childrencmd.Add, hookcmd.Add)
}
