# Restarts a Deployment that has the label restart-on-change=true when the data of a ConfigMap or Secret that it uses
# changes. Adding the label restarts nothing: the first digest is only noted on the Deployment itself.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: restartable
    apiVersion: apps/v1
    kind: Deployment
    labelSelector: restart-on-change=true
    fields: [spec.template]
    when: oldObject == null || object.metadata.generation != oldObject.metadata.generation
    handlers: [restart-on-change]
handlers:
  - name: restart-on-change
    type: template
    config:
      allowSecrets: true
      inputs:
        configMaps:
          apiVersion: v1
          kind: ConfigMap
          names: >-
            ${variables.sources.map(s, [?s.?configMap.name, ?s.?configMapRef.name, ?s.?valueFrom.configMapKeyRef.name]).flatten()}
        secrets:
          apiVersion: v1
          kind: Secret
          names: >-
            ${variables.sources.map(s, [?s.?secret.secretName, ?s.?secret.name, ?s.?secretRef.name, ?s.?valueFrom.secretKeyRef.name]).flatten()}
      variables:
        pod: object.spec.template.spec
        volumes: variables.pod.?volumes.orValue([])
        # Everything in a Pod that can name a ConfigMap or a Secret.
        sources: >-
          variables.volumes + variables.volumes.map(v, v.?projected.sources.orValue([])).flatten() +
          (variables.pod.containers + variables.pod.?initContainers.orValue([]))
            .map(c, c.?env.orValue([]) + c.?envFrom.orValue([])).flatten()
        digest: sha256((inputs.configMaps + inputs.secrets).map(o, sha256([?o.?data, ?o.?binaryData])))
        noted: object.metadata.?annotations[?"restart-on-change/digest"].orValue(variables.digest)
      patch:
        metadata:
          annotations:
            restart-on-change/digest: ${variables.digest}
        spec:
          template:
            metadata:
              annotations:
                restart-on-change/digest: "${variables.noted == variables.digest ? optional.none() : optional.of(variables.digest)}"
