package engine_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

func hangingFactory(t *testing.T) engine.Factory {
	return func(engine.Setup) (engine.Handler, error) {
		<-t.Context().Done()
		return nil, errors.New("the test is over")
	}
}

// The bubble's fake clock lets the load's timeout pass at once.
func TestALoadThatNeverEndsIsRefusedAndTheNextOneIsLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		registry := &engine.Registry{}
		registry.Register("probe", hangingFactory(t))
		e, err := engine.New(engine.Options{Clients: fakes(t), Registry: registry, Log: slog.New(slog.NewTextHandler(&log, nil))})
		cluster.Must(t, err)

		err = e.Load(parse(t, allMaps))
		if err == nil || !strings.Contains(e.Status().ReloadError, "did not finish within 30s") || !strings.Contains(log.String(), "hangingFactory") {
			t.Errorf("Load gave %v, with status %+v and log %s", err, e.Status(), &log)
		}
		cluster.Must(t, e.Load(parse(t, "- {name: maps, apiVersion: v1, kind: ConfigMap}")))
		if problem := e.Status().ReloadError; problem != "" {
			t.Errorf("after the corrected spec, the status says %s", problem)
		}
	})
}
