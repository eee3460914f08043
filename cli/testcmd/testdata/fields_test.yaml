cases:
  - name: a path through a list keeps that field of each item, as a cache does
    objects: [{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: b}]}}]
    expect: {gauges: [{name: images, value: 1}]}
