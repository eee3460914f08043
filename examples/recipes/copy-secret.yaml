# Copies the Secret infra/registry into every namespace that has the label "team", and keeps the copies current.
# A namespace that loses the label loses its copy.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: namespaces, apiVersion: v1, kind: Namespace, metadataOnly: true, handlers: [copy-secret]}
handlers:
  - name: copy-secret
    type: template
    config:
      allowSecrets: true
      inputs:
        source: {apiVersion: v1, kind: Secret, namespace: infra, name: registry}
      children:
        copy:
          when: object.metadata.?labels.?team.hasValue() && object.metadata.name != "infra"
          recreateWhen: self.type != inputs.source.type # The type of a Secret cannot be changed.
          object:
            apiVersion: v1
            kind: Secret
            metadata: {name: registry, namespace: "${object.metadata.name}"}
            type: ${inputs.source.?type}
            data: ${inputs.source.?data}
