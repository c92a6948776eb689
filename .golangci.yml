version: "2"
linters:
  enable: [errorlint, gocritic, misspell, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [goimports]
  settings:
    goimports:
      local-prefixes: [github.com/shardctl]
