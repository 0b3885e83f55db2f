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
formatters:
  enable: [gofmt]
issues:
  max-same-issues: 0
