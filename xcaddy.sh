#!/bin/sh
# Builds Caddy with this checkout's Scanmeter, into ./caddy. It needs only Go.
# Arguments go to "xcaddy build", such as --with MODULE or --output FILE.
# SCANMETER_VERSION is what "caddy version" will show; the default is the commit.
set -eu

xcaddy_version=v0.4.5
module=github.com/scanmeter/scanmeter
root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
caddy_version=$(go list -C "$root" -m -f '{{.Version}}' github.com/caddyserver/caddy/v2)
version=${SCANMETER_VERSION:-$(git -C "$root" describe --tags --always --dirty 2>/dev/null || echo devel)}

tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
GOBIN=$tools GOOS='' GOARCH='' go install "github.com/caddyserver/xcaddy/cmd/xcaddy@$xcaddy_version"

# The module comes from this checkout, so no proxy or repository is asked about it.
private=$(go env GOPRIVATE)
vcs=$(go env GOVCS)
GOPRIVATE=$module${private:+,$private} GOVCS=$module:off${vcs:+,$vcs} \
	XCADDY_GO_BUILD_FLAGS="${XCADDY_GO_BUILD_FLAGS:-} -ldflags '-s -w -X github.com/caddyserver/caddy/v2.CustomVersion=scanmeter-$version'" \
	"$tools/xcaddy" build "$caddy_version" --with "$module/caddymodule" --replace "$module=$root" "$@"
