package template

import "github.com/watchwright/watchwright/handlers/children"

// config is the handler's config as written. A field of type any may hold expressions, at any depth.
type config struct {
	When           any                    `json:"when"`
	Inputs         map[string]inputConfig `json:"inputs"`
	Variables      map[string]any         `json:"variables"`
	Children       map[string]childConfig `json:"children"`
	Status         map[string]any         `json:"status"`
	ReadyCondition string                 `json:"readyCondition"`
	Patch          any                    `json:"patch"`
	DeleteAt       *string                `json:"deleteAt"`
	AllowSecrets   bool                   `json:"allowSecrets"`
}

type inputConfig struct {
	APIVersion         string `json:"apiVersion"`
	Kind               string `json:"kind"`
	Namespace          string `json:"namespace"`
	Name               string `json:"name"`
	Names              any    `json:"names"`
	LabelSelector      any    `json:"labelSelector"`
	AnnotationSelector any    `json:"annotationSelector"`
	Optional           bool   `json:"optional"`
}

type childConfig struct {
	Object         map[string]any          `json:"object"`
	When           any                     `json:"when"`
	ForEach        any                     `json:"forEach"`
	ReadyWhen      any                     `json:"readyWhen"`
	DependsOn      []string                `json:"dependsOn"`
	AdoptWhen      any                     `json:"adoptWhen"`
	RecreateWhen   any                     `json:"recreateWhen"`
	Prune          children.PrunePolicy    `json:"prune"`
	UpdateStrategy children.UpdateStrategy `json:"updateStrategy"`
}
