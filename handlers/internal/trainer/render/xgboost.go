package render

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// xgboost points each worker at the tracker on the first node.
type xgboost struct{}

func xgboostEnv(tracker string, workers int64) []api.EnvVar {
	return []api.EnvVar{
		literal("DMLC_TRACKER_URI", tracker),
		literal("DMLC_TRACKER_PORT", trainerPort),
		podIndex("DMLC_TASK_ID"),
		literal("DMLC_NUM_WORKER", workers),
	}
}

func (xgboost) check(b *builder) field.ErrorList {
	return slices.Concat(b.oneReplica("XGBoost", b.trainer), b.reserved(xgboostEnv("", 0)))
}

func (xgboost) apply(b *builder) *field.Error {
	setEnv(b.container, b.overrides.Env...)
	b.imposeEnv(byMLPolicy, b.container, xgboostEnv(b.firstHost(), fromNodeSize(b, func(s size) int64 { return b.nodes * max(s.gpus, 1) }))...)
	b.openPort()
	return nil
}
