resources: [../../base]
replicas:
  - {name: greeter, count: 3}
