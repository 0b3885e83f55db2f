version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - wastedassign
  exclusions:
    presets: [std-error-handling]
    rules:
      # Test bodies share a signature, and helpers name the lock that they act on.
      - path: _test\.go
        text: "unused-parameter: parameter 't'|always receives"
      - path: example_test\.go
        text: "Unlock` is not checked"
formatters:
  enable: [gofmt]
issues:
  max-same-issues: 0
