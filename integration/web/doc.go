// Package web tests what people and monitoring see of the built binary: the two
// pages, the metrics and the OpenAPI description. The tests tagged e2e need
// chromium and promtool on the PATH.
package web
