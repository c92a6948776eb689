version: "2"
linters:
  enable: [depguard, errorlint, gocritic, misspell, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    # Imports point only down. Each rule lists all that a layer may import of this module; docs/architecture.md has
    # the layers. A "$" means that package and none below it.
    depguard:
      rules:
        sys:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/sys/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/sys
        codec:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/codec/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/codec
            - github.com/shardctl/shardctl/internal/sys
        plan:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/plan/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/plan
            - github.com/shardctl/shardctl/internal/sys
        steps:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/steps/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/steps
            - github.com/shardctl/shardctl/internal/sys
        decode:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/decode/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/decode
            - github.com/shardctl/shardctl/internal/sys
            - github.com/shardctl/shardctl/internal/codec
            - github.com/shardctl/shardctl/internal/steps
        gpudecode:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/gpudecode/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/sys
            - github.com/shardctl/shardctl/internal/codec
            - github.com/shardctl/shardctl/internal/steps
            - github.com/shardctl/shardctl/internal/decode
            - github.com/shardctl/shardctl/gpuupload
        gpuupload:
          list-mode: lax
          files: ["!$test", "${base-path}/gpuupload/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/gpuupload
            - github.com/shardctl/shardctl/internal/sys
        stores:
          list-mode: lax
          files: ["!$test", "${base-path}/store/**", "${base-path}/s3/**", "${base-path}/internal/stores/**", "${base-path}/localcache/**", "${base-path}/tarshard/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/store
            - github.com/shardctl/shardctl/s3
            - github.com/shardctl/shardctl/localcache
            - github.com/shardctl/shardctl/tarshard
            - github.com/shardctl/shardctl/internal/sys
            - github.com/shardctl/shardctl/internal/stores
            - github.com/shardctl/shardctl/internal/dataset/catalog
        dataset:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/dataset/**", "${base-path}/internal/fetch/**", "${base-path}/internal/publish/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/dataset
            - github.com/shardctl/shardctl/internal/fetch
            - github.com/shardctl/shardctl/internal/publish
            - github.com/shardctl/shardctl/internal/sys
            - github.com/shardctl/shardctl/internal/codec/compressed
            - github.com/shardctl/shardctl/internal/codec/libdeflate
            - github.com/shardctl/shardctl/internal/codec/table
            - github.com/shardctl/shardctl/internal/codec/text
            - github.com/shardctl/shardctl/internal/stores$
            - github.com/shardctl/shardctl/internal/stores/httpx
            - github.com/shardctl/shardctl/internal/stores/retry
            - github.com/shardctl/shardctl/store
            - github.com/shardctl/shardctl/s3
            - github.com/shardctl/shardctl/localcache
            - github.com/shardctl/shardctl/tarshard
        hint:
          list-mode: lax
          files: ["!$test", "${base-path}/hint/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/hint
            - github.com/shardctl/shardctl/internal/sys
            - github.com/shardctl/shardctl/internal/plan
            - github.com/shardctl/shardctl/internal/dataset
            - github.com/shardctl/shardctl/internal/fetch
            - github.com/shardctl/shardctl/internal/stores/httpx
            - github.com/shardctl/shardctl/internal/stores/retry
            - github.com/shardctl/shardctl/store
            - github.com/shardctl/shardctl/s3
        source:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/source/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/source
            - github.com/shardctl/shardctl/internal/sys
            - github.com/shardctl/shardctl/internal/codec
            - github.com/shardctl/shardctl/internal/decode
            - github.com/shardctl/shardctl/internal/dataset
            - github.com/shardctl/shardctl/internal/fetch$
            - github.com/shardctl/shardctl/internal/stores/memory
            - github.com/shardctl/shardctl/store
            - github.com/shardctl/shardctl/s3
            - github.com/shardctl/shardctl/tarshard
        supply:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/supply/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/supply
            - github.com/shardctl/shardctl/internal/sys
            - github.com/shardctl/shardctl/internal/plan
            - github.com/shardctl/shardctl/internal/dataset
            - github.com/shardctl/shardctl/internal/fetch
            - github.com/shardctl/shardctl/localcache
            - github.com/shardctl/shardctl/tarshard
        output:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/output/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/output$
            - github.com/shardctl/shardctl/internal/output/apart
            - github.com/shardctl/shardctl/internal/output/convert
            - github.com/shardctl/shardctl/internal/output/decoded
            - github.com/shardctl/shardctl/internal/gpudecode
            - github.com/shardctl/shardctl/internal/supply$
            - github.com/shardctl/shardctl/internal/sys
            - github.com/shardctl/shardctl/internal/codec
            - github.com/shardctl/shardctl/internal/steps
            - github.com/shardctl/shardctl/internal/decode
            - github.com/shardctl/shardctl/internal/dataset
            - github.com/shardctl/shardctl/internal/fetch$
            - github.com/shardctl/shardctl/gpuupload
            - github.com/shardctl/shardctl/localcache
            - github.com/shardctl/shardctl/tarshard
        pipeline:
          list-mode: lax
          files: ["!$test", "${base-path}/internal/pipeline/**"]
          deny: [{pkg: github.com/shardctl/shardctl/, desc: imports point only down}]
          allow:
            - github.com/shardctl/shardctl/internal/pipeline
            - github.com/shardctl/shardctl/internal/sys
            - github.com/shardctl/shardctl/internal/supply$
            - github.com/shardctl/shardctl/internal/output$
            - github.com/shardctl/shardctl/internal/stores/retry
            - github.com/shardctl/shardctl/gpuupload
        fronts:
          list-mode: lax
          files: ["!$test", "${base-path}/reader/**", "${base-path}/writer/**", "${base-path}/internal/command/**"]
          deny: [{pkg: github.com/shardctl/shardctl/internal/command, desc: commands know nothing of each other}]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [goimports]
  settings:
    goimports:
      local-prefixes: [github.com/shardctl]
