cases:
  - name: reflector's mirror is taken over, follows its source, and goes when the source withdraws
    objects:
      - &infra {apiVersion: v1, kind: Namespace, metadata: {name: infra}}
      - &shop {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
      - apiVersion: v1
        kind: Secret
        metadata:
          name: tls
          namespace: infra
          annotations: &everywhere
            reflector.v1.k8s.emberstack.com/reflection-allowed: "true"
            reflector.v1.k8s.emberstack.com/reflection-auto-enabled: "True"
        stringData: {key: new}
      - apiVersion: v1
        kind: Secret
        metadata:
          name: tls
          namespace: shop
          annotations: {reflector.v1.k8s.emberstack.com/reflects: infra/tls, reflector.v1.k8s.emberstack.com/auto-reflects: "True"}
        stringData: {key: old}
      - {apiVersion: v1, kind: Secret, metadata: {name: private, namespace: infra}, stringData: {key: private}}
    expect:
      children: [{kind: Secret, metadata: {name: tls, namespace: shop}, stringData: {key: new}}]
      deletions: []
    steps:
      - patch:
          - {kind: Secret, metadata: {name: tls, namespace: infra, annotations: {reflector.v1.k8s.emberstack.com/reflection-allowed: "false"}}}
        expect: {children: [], deletions: [Secret shop/tls]}

  - name: a namespace must be allowed and automatic, and a malformed pattern matches none
    objects:
      - *infra
      - *shop
      - {apiVersion: v1, kind: Namespace, metadata: {name: shop-dev, labels: {stage: dev}}}
      - {apiVersion: v1, kind: Namespace, metadata: {name: workshop, labels: {stage: dev}}}
      - apiVersion: v1
        kind: ConfigMap
        metadata:
          name: ca
          namespace: infra
          annotations:
            reflector.v1.k8s.emberstack.com/reflection-allowed: "true"
            reflector.v1.k8s.emberstack.com/reflection-allowed-namespaces: "*, shop.*"
            reflector.v1.k8s.emberstack.com/reflection-auto-enabled: "true"
            reflector.v1.k8s.emberstack.com/reflection-auto-namespaces-selector: stage in (dev)
        data: {ca: text}
    expect:
      children: [{kind: ConfigMap, metadata: {name: ca, namespace: shop-dev}, data: {ca: text}}]

  - name: of two sources with one name the older counts, and neither is overwritten
    objects:
      - *infra
      - *shop
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: ca, namespace: infra, annotations: *everywhere}, data: {ca: older}}
    steps:
      - time: 2030-02-01T00:00:00Z
        objects:
          - {apiVersion: v1, kind: Namespace, metadata: {name: ads}}
          - {apiVersion: v1, kind: ConfigMap, metadata: {name: ca, namespace: ads, annotations: *everywhere}, data: {ca: newer}}
        expect:
          children: [{kind: ConfigMap, metadata: {name: ca, namespace: shop}, data: {ca: older}}]

  - name: someone else's object is left alone, and does not keep a withdrawn mirror in place
    objects:
      - *infra
      - *shop
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: ca, namespace: infra, annotations: *everywhere}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: other, namespace: infra, annotations: *everywhere}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: taken, namespace: infra, annotations: *everywhere}}
      - {apiVersion: v1, kind: ConfigMap, metadata: {name: taken, namespace: shop}}
    expect: {error: left alone}
    steps:
      - delete: [ConfigMap infra/ca]
        expect: {error: left alone, deletions: [ConfigMap shop/ca]}
      - delete: [ConfigMap infra/other]
        expect: {error: left alone, deletions: [ConfigMap shop/other]}
