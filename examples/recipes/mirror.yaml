# Makes reflector's automatic mirrors of Secrets and ConfigMaps, from reflector's annotations, and takes over those that exist.
# A mirror is deleted when its source is, or no longer allows it.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: mirror-namespaces, apiVersion: v1, kind: Namespace, metadataOnly: true, handlers: [mirror]}
handlers:
  - name: mirror
    type: template
    config:
      allowSecrets: true
      inputs:
        secrets:
          apiVersion: v1
          kind: Secret
          annotationSelector: &sources >-
            reflector.v1.k8s.emberstack.com/reflection-allowed in (true, True, TRUE),
            reflector.v1.k8s.emberstack.com/reflection-auto-enabled in (true, True, TRUE),
            !reflector.v1.k8s.emberstack.com/reflects
        configMaps: {apiVersion: v1, kind: ConfigMap, annotationSelector: *sources}
      variables:
        sources: inputs.secrets + inputs.configMaps
        # A source's own namespace holds it already. Any other must be both allowed and automatic, by a pattern or by a selector.
        offered: >-
          variables.sources.transformList(i, s,
            !s.?type.orValue("").matches("^helm.sh|^kubernetes.io/service-account-token$") &&
            (s.metadata.namespace == object.metadata.name || ["allowed", "auto"].all(scope,
              cel.bind(key, "reflector.v1.k8s.emberstack.com/reflection-" + scope + "-namespaces",
              cel.bind(patterns, s.metadata.annotations[?key].orValue(""),
              cel.bind(selector, s.metadata.annotations[?(key + "-selector")].orValue(""),
                patterns + selector == "" ||
                patterns.split(",").exists(p, isRegex(p.trim()) && object.metadata.name.find(p.trim()) == object.metadata.name) ||
                selector != "" && isSelector(selector) && matchesSelector(object.metadata.?labels.orValue({}), selector)))))),
            {"source": i, "kind": s.kind, "name": s.metadata.name, "from": s.metadata.namespace + "/" + s.metadata.name,
              "here": s.metadata.namespace == object.metadata.name, "created": s.metadata.creationTimestamp})
        # Of the sources that have one name, the one in this namespace counts, or else the oldest.
        ranked: 'variables.offered.sortBy(o, o.here ? "" : o.created + o.from)'
        names: variables.ranked.map(o, o.kind + "/" + o.name)
        mirrors: variables.ranked.transformList(i, o, !o.here && variables.names.indexOf(variables.names[i]) == i, o)
      children:
        secrets:
          forEach: variables.mirrors.filter(m, m.kind == "Secret")
          prune: AtOnce # No mirror replaces another, so a withdrawn one waits for nothing.
          adoptWhen: &reflectors >-
            existing.metadata.annotations["reflector.v1.k8s.emberstack.com/reflects"] == item.from &&
            existing.metadata.annotations["reflector.v1.k8s.emberstack.com/auto-reflects"].lowerAscii() == "true"
          recreateWhen: self.type != variables.sources[item.source].type
          object:
            apiVersion: v1
            kind: Secret
            metadata: &metadata
              name: ${item.name}
              namespace: ${object.metadata.name}
              annotations:
                reflector.v1.k8s.emberstack.com/reflects: ${item.from}
                reflector.v1.k8s.emberstack.com/auto-reflects: "True"
            type: ${variables.sources[item.source].?type}
            data: ${variables.sources[item.source].?data}
        configMaps:
          forEach: variables.mirrors.filter(m, m.kind == "ConfigMap")
          prune: AtOnce
          adoptWhen: *reflectors
          object:
            apiVersion: v1
            kind: ConfigMap
            metadata: *metadata
            data: ${variables.sources[item.source].?data}
            binaryData: ${variables.sources[item.source].?binaryData}
