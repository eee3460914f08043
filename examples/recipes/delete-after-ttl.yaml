# Deletes an object once it is older than its annotation janitor/ttl says, such as 30m, 8h, 7d or 2w, as kube-janitor does. For
# another API group, add a watch. It deletes nothing until its handler has the confirm line that this prints, after a list of what would go:
#
#   watchwright render --spec delete-after-ttl.yaml
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: ttl-namespaces, apiVersion: v1, kind: Namespace, annotationSelector: janitor/ttl, metadataOnly: true, handlers: [delete-after-ttl]}
  - {name: ttl-apps, apiVersion: apps/v1, kind: "*", annotationSelector: janitor/ttl, metadataOnly: true, handlers: [delete-after-ttl]}
  - {name: ttl-batch, apiVersion: batch/v1, kind: "*", annotationSelector: janitor/ttl, metadataOnly: true, handlers: [delete-after-ttl]}
  - {name: ttl-services, apiVersion: v1, kind: Service, annotationSelector: janitor/ttl, metadataOnly: true, handlers: [delete-after-ttl]}
  - {name: ttl-configmaps, apiVersion: v1, kind: ConfigMap, annotationSelector: janitor/ttl, metadataOnly: true, handlers: [delete-after-ttl]}
handlers:
  - name: delete-after-ttl
    type: template
    config:
      # A workload's annotations are copied to its revisions, which keep a TTL that has since been extended or removed.
      when: >-
        !object.metadata.?namespace.orValue(object.metadata.name).startsWith("kube-") &&
        object.kind != "ControllerRevision" &&
        !(object.kind == "ReplicaSet" && (has(object.metadata.ownerReferences) || "deployment.kubernetes.io/revision" in object.metadata.annotations))
      variables:
        ttl: object.metadata.annotations["janitor/ttl"]
      # kube-janitor ignores any other text, such as "forever", "0s" or "1h30m".
      deleteAt: >-
        variables.ttl.matches("^0*[1-9][0-9]*[smhdw]$") ? timestamp(object.metadata.creationTimestamp) + duration(variables.ttl) : null
