version: "2"
run:
  build-tags: [e2e]
  timeout: 10m
linters:
  default: standard
  enable: [depguard, errorlint, misspell, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    depguard:
      rules:
        nats-stays-in-store:
          files: ["**/caddymodule/**", "!**/internal/store/**", "!$test"]
          deny:
            - { pkg: github.com/nats-io, desc: only store speaks NATS }
        caddy-stays-in-the-adapter:
          files: ["**/caddymodule/internal/**", "!**/internal/ops/cli/**", "!**/internal/caddyshim/**", "!$test"]
          deny:
            - { pkg: github.com/caddyserver, desc: "only caddymodule, caddyshim and cli import Caddy" }
        the-rules-are-pure:
          files: ["**/internal/core/quota/*.go", "!$test"]
          list-mode: strict
          allow: [bytes$, cmp$, encoding/binary$, encoding/hex$, errors$, fmt$, hash/crc32$, iter$, maps$, math$, reflect$, slices$, sort$, strconv$, strings$, time$, github.com/google/uuid, github.com/fxamacker/cbor/v2]
        only-the-adapter-sees-the-node:
          files: ["**/caddymodule/internal/**", "!$test"]
          deny:
            - { pkg: github.com/scanmeter/scanmeter/caddymodule/internal/node, desc: "declare the methods that you need, and let the node hand them over" }
        imports-point-towards-core:
          files: ["**/internal/core/**", "!$test"]
          list-mode: lax
          allow: [github.com/scanmeter/scanmeter/caddymodule/internal/core]
          deny:
            - { pkg: github.com/scanmeter/scanmeter, desc: core imports nothing else of ours }
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
