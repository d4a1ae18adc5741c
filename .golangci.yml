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
        nats-stays-in-natsstore:
          files: ["**/caddymodule/**", "!**/internal/natsstore/**", "!$test"]
          deny:
            - { pkg: github.com/nats-io, desc: only natsstore speaks NATS }
        the-core-knows-no-caddy:
          files: ["**/caddymodule/internal/**", "!**/internal/cli/**", "!**/internal/logguard/**", "!**/internal/onward/**", "!$test"]
          deny:
            - { pkg: github.com/caddyserver, desc: "only the adapter, cli, logguard and onward import Caddy" }
        the-rules-are-pure:
          files: ["**/internal/quota/*.go", "!$test"]
          list-mode: strict
          allow: [bytes$, cmp$, encoding/binary$, encoding/hex$, errors$, fmt$, hash/crc32$, iter$, maps$, math$, slices$, sort$, strconv$, strings$, time$, github.com/google/uuid]
        the-ledger-knows-only-the-rules:
          files: ["**/internal/ledger/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/scanmeter/scanmeter/caddymodule/internal/quota]
          deny:
            - { pkg: github.com/scanmeter/scanmeter, desc: imports point towards quota }
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
