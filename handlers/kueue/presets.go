package kueue

// presets describe the kinds that need no config.
var presets = []kindConfig{
	{
		APIVersion: "batch/v1",
		Kind:       "Job",
		Suspend:    "spec.suspend",
		StartTime:  "status.startTime",
		PodSets: []podSetConfig{
			{Name: "main", Template: "spec.template", Count: "spec.parallelism", MaxCount: "spec.completions"},
		},
		Active: `has(object.status) && ['active', 'terminating'].exists(f, f in object.status && object.status[f] > 0)`,
		// A pod that has succeeded counts as ready, because it will never be ready again.
		Ready: `has(object.status) && ['parallelism', 'completions'].exists(f, f in object.spec && object.spec[f] <=
			(has(object.status.ready) ? object.status.ready : 0) +
			(has(object.status.succeeded) ? object.status.succeeded : 0) +
			(has(object.status.uncountedTerminatedPods) && has(object.status.uncountedTerminatedPods.succeeded) ?
				size(object.status.uncountedTerminatedPods.succeeded) : 0))`,

		Finished: conditionRule(`['Complete', 'Failed']`),
		Failed:   conditionRule(`['Failed']`),
	},
	{
		APIVersion:    "kubeflow.org/v2beta1",
		Kind:          "MPIJob",
		Suspend:       "spec.runPolicy.suspend",
		PriorityClass: "spec.runPolicy.schedulingPolicy.priorityClass",
		PodSets: []podSetConfig{
			{Name: "launcher", Template: "spec.mpiReplicaSpecs.Launcher.template", Count: "spec.mpiReplicaSpecs.Launcher.replicas"},
			{Name: "worker", Template: "spec.mpiReplicaSpecs.Worker.template", Count: "spec.mpiReplicaSpecs.Worker.replicas"},
		},
		Active: `has(object.status) && has(object.status.replicaStatuses) && object.status.replicaStatuses.exists(r,
			has(object.status.replicaStatuses[r].active) && object.status.replicaStatuses[r].active > 0)`,

		Ready:    conditionRule(`['Running']`),
		Finished: conditionRule(`['Succeeded', 'Failed']`),
		Failed:   conditionRule(`['Failed']`),
	},
}

// conditionRule returns a rule that is true when any condition in a CEL list of types is true.
func conditionRule(types string) string {
	return `has(object.status) && has(object.status.conditions) &&
		object.status.conditions.exists(c, c.type in ` + types + ` && c.status == 'True')`
}
