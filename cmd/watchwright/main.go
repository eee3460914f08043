// Command watchwright runs handlers on the Kubernetes objects that a watch spec selects.
package main

import "github.com/watchwright/watchwright/cli"

var stamped string

func main() { cli.Main(stamped) }
