version: "2"

run:
  timeout: 20m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - funlen
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    funlen:
      lines: 80
      statements: -1
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      # Close and Remove may go unchecked. Where data depends on one, it is checked.
      - std-error-handling
    rules:
      # These files have tables of handlers, whose signature the table fixes.
      - linters: [unparam]
        path: ^(sandbox/gateway/(rest|builds|previews)|test/svid/main)\.go$
        text: is always nil

formatters:
  enable:
    - gofumpt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/edera-shim/edera

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
