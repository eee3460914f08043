resources: [../../base]
configMapGenerator:
  - name: greeter
    behavior: merge
    literals: [logLevel=debug]
