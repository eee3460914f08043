version: "2"

run:
  build-tags: [compat, gang, interop, memory, node]
  timeout: 20m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - gocyclo
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        black-boxes:
          files: ["$all", "!**/crcache/**", "!**/examples/operator/**", "!**/test/bench/peers/**"]
          deny:
            - pkg: sigs.k8s.io/controller-runtime
              desc: the engine is built on client-go alone
            - pkg: github.com/kubeflow
              desc: decode the fields you need into your own structs
            - pkg: sigs.k8s.io/jobset
              desc: decode the fields you need into your own structs
            - pkg: sigs.k8s.io/kueue
              desc: decode the fields you need into your own structs
    gocyclo:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
  exclusions:
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/watchwright/watchwright]
