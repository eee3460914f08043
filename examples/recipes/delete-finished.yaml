# Deletes Jobs and Pods a day after they have finished. For another kind, add a watch: the expressions fit any kind with
# a condition Complete, Succeeded or Failed, or with such a phase. It deletes nothing until its handler has the confirm line
# that this prints, after a list of what would go:
#
#   watchwright render --spec delete-finished.yaml
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: jobs
    apiVersion: batch/v1
    kind: Job
    fields: [status.conditions, status.phase]
    handlers: [delete-finished]
  - name: finished-pods
    apiVersion: v1
    kind: Pod
    fieldSelector: status.phase!=Pending,status.phase!=Running
    fields: [status.conditions, status.phase]
    handlers: [delete-finished]
handlers:
  - name: delete-finished
    type: template
    config:
      variables:
        ends: [Complete, Succeeded, Failed]
        conditions: object.?status.conditions.orValue([])
        finished: >-
          object.?status.phase.orValue("") in variables.ends ||
          variables.conditions.exists(c, c.type in variables.ends && c.status == "True")
        changes: variables.conditions.map(c, c.?lastTransitionTime.orValue(null) != null, timestamp(c.lastTransitionTime))
        # A controller that still runs could make its object again, and so repeat the work.
        controlled: object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))
        kept: object.metadata.?annotations[?"watchwright.dev/keep"].orValue("") == "true"
      deleteAt: >-
        variables.finished && !variables.controlled && !variables.kept
          ? variables.changes.sort().last().optMap(t, t + duration("24h"))
          : optional.none()
