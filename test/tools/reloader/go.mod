// This module only pins Reloader's source. tools.mk builds it with Reloader's own go.mod.
module github.com/watchwright/watchwright/test/tools/reloader

go 1.26.10

require github.com/stakater/Reloader v1.4.25
