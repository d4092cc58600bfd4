version: "2"

run:
  build-tags: [soak]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    testifylint:
      disable: [require-error] # it asks for require inside WaitGroup.Go, where that is unsafe
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: example_test\.go, text: exitAfterDefer} # examples read as a main would

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/tenantlimit/tenantlimit]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
