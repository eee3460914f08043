// Package suite is where TestControllerRuntimesSuite puts controller-runtime's own tests, by an overlay. This file keeps
// what they import in go.mod.
package suite

import (
	_ "github.com/onsi/ginkgo/v2"                                    // the suite's runner
	_ "github.com/onsi/gomega"                                       // its assertions
	_ "sigs.k8s.io/controller-runtime/pkg/controller/controllertest" // its fake informer
	_ "sigs.k8s.io/controller-runtime/pkg/envtest"                   // its control plane
	_ "sigs.k8s.io/controller-runtime/pkg/log/zap"                   // its logger
	_ "sigs.k8s.io/controller-runtime/pkg/manager"                   // an interface that it asserts

	"github.com/watchwright/watchwright/crcache"
)

// New takes the place of cache.New.
var New = crcache.New(crcache.Options{})
