# Deletes Jobs and Pods a day after they have finished. For another kind, add a watch like the first: the expressions fit any
# kind with a condition Complete, Succeeded or Failed, or with such a phase. It deletes nothing until its handler has the confirm
# line that this prints, after a list of what would go:
#
#   watchwright render --spec delete-finished.yaml
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: jobs
    apiVersion: batch/v1
    kind: Job
    fields: &read
      - spec.selector
      - spec.ttlSecondsAfterFinished
      - status.conditions
      - status.containerStatuses
      - status.initContainerStatuses
      - status.phase
    handlers: [delete-finished]
  - name: finished-pods
    apiVersion: v1
    kind: Pod
    fieldSelector: status.phase!=Pending,status.phase!=Running
    fields: *read
    handlers: [delete-finished]
handlers:
  - name: delete-finished
    type: template
    config:
      when: >-
        variables.finished && !variables.controlled && !variables.kept && !variables.appliedFromGit &&
        !object.?spec.ttlSecondsAfterFinished.hasValue() && !object.metadata.?namespace.orValue("").startsWith("kube-")
      inputs:
        keptPods: # They would go with their Job.
          apiVersion: v1
          kind: Pod
          labelSelector: ${object.?spec.selector.orValue("batch.kubernetes.io/controller-uid=none")}
          annotationSelector: watchwright.dev/keep=true
      variables:
        ends: [Complete, Succeeded, Failed]
        conditions: object.?status.conditions.orValue([])
        finished: >-
          object.?status.phase.orValue("") in variables.ends ||
          variables.conditions.exists(c, c.type in variables.ends && c.status == "True")
        # A controller that still runs could make its object again, and so repeat the work. So would Argo CD and Flux.
        controlled: object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))
        appliedFromGit: >-
          object.metadata.?labels.orValue({}).merge(object.metadata.?annotations.orValue({})).exists(key, key in [
            "argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "app.kubernetes.io/instance",
            "kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"])
        kept: object.metadata.?annotations[?"watchwright.dev/keep"].orValue("") == "true"
        containers: object.?status.containerStatuses.orValue([]) + object.?status.initContainerStatuses.orValue([])
        times: >-
          (variables.conditions.map(c, c.?lastTransitionTime.orValue(null)) +
            variables.containers.map(c, c.?state.terminated.finishedAt.orValue(null))).map(t, t != null, timestamp(t))
      # A Pod that its node has refused has no time but that of its creation.
      deleteAt: >-
        inputs.keptPods != [] ? null :
          (variables.times != [] ? variables.times.max() : timestamp(object.metadata.creationTimestamp)) + duration("24h")
