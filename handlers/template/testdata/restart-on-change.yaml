# The restart-on-change recipe as it was released. It exercises inputs with names, and writes the digest that the restart handler takes over.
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
          names: ${variables.configMapRefs.map(r, r.name)}
        secrets:
          apiVersion: v1
          kind: Secret
          names: ${variables.secretRefs.map(r, r.?secretName.orValue(r.?name.orValue("")))}
      variables:
        pod: object.spec.template.spec
        volumes: variables.pod.?volumes.orValue([])
        # Everything in a Pod that can name a ConfigMap or a Secret.
        sources: >-
          variables.volumes + variables.volumes.map(v, v.?projected.sources.orValue([])).flatten() +
          (variables.pod.containers + variables.pod.?initContainers.orValue([]))
            .map(c, c.?env.orValue([]) + c.?envFrom.orValue([])).flatten()
        configMapRefs: variables.sources.map(s, [?s.?configMap, ?s.?configMapRef, ?s.?valueFrom.configMapKeyRef]).flatten().filter(r, has(r.name))
        secretRefs: variables.sources.map(s, [?s.?secret, ?s.?secretRef, ?s.?valueFrom.secretKeyRef]).flatten()
        # New Pods could not start without something that they need, so the running ones are left alone until it is back.
        complete: >-
          variables.configMapRefs.all(r, r.?optional.orValue(false) || inputs.configMaps.exists(o, o.metadata.name == r.name)) &&
          variables.secretRefs.all(r, r.?optional.orValue(false) ||
            inputs.secrets.exists(o, o.metadata.name == r.?secretName.orValue(r.?name.orValue(""))))
        # The digest starts with one of the references, because an edit of those starts a rollout by itself.
        references: sha256([variables.configMapRefs, variables.secretRefs]).substring(0, 8)
        current: variables.references + "-" + sha256((inputs.configMaps + inputs.secrets).map(o, sha256([?o.?data, ?o.?binaryData])))
        noted: object.metadata.?annotations[?"restart-on-change/digest"].orValue(variables.current)
        digest: "variables.complete ? variables.current : variables.noted"
        restart: variables.digest != variables.noted && variables.noted.startsWith(variables.references)
      patch:
        metadata:
          annotations:
            restart-on-change/digest: ${variables.digest}
        spec:
          template:
            metadata:
              annotations:
                restart-on-change/digest: "${variables.restart ? optional.of(variables.digest) : optional.none()}"
