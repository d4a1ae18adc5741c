package caddymodule

import (
	"encoding/json"
	"errors"
	"net/http"
	"path/filepath"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddytls"
	"github.com/caddyserver/caddy/v2/modules/filestorage"
	"github.com/caddyserver/caddy/v2/modules/logging"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/cli"
)

// sandboxReadyWithin is how long the node of "try" gets to start. It allows for a slow disk.
const sandboxReadyWithin = 30 * time.Second

// launchSandbox is the [cli.Launch] of "try".
func launchSandbox(box cli.Sandbox) (*admin.Service, func() error, error) {
	if err := caddy.Run(sandboxConfig(box)); err != nil {
		return nil, nil, err
	}
	shared, leave, err := enterCurrentNode()
	if err != nil {
		return nil, nil, err
	}
	stop := func() error {
		leave()
		defer closeNodes() // which waits, as the store's folder is about to be removed
		return caddy.Stop()
	}
	if err := shared.AwaitReady(sandboxReadyWithin); err != nil {
		return nil, nil, errors.Join(err, stop())
	}
	return shared.Admin(), stop, nil
}

func sandboxConfig(box cli.Sandbox) *caddy.Config {
	meter := handlerOf(box.Routes)
	meter.Endpoints = map[string]string{"dashboard": box.Dashboard}
	proxy := reverseproxy.Handler{
		Upstreams: reverseproxy.UpstreamPool{{Dial: box.Backend.Host}},
		Headers:   &headers.Handler{Request: &headers.HeaderOps{Set: http.Header{"Host": {box.Backend.Host}}}},
	}
	if box.Backend.Scheme == "https" {
		proxy.TransportRaw = caddyconfig.JSONModuleObject(reverseproxy.HTTPTransport{TLS: &reverseproxy.TLSConfig{}}, "protocol", "http", nil)
	}
	server := &caddyhttp.Server{
		Listen: []string{box.Listen}, AutoHTTPS: &caddyhttp.AutoHTTPSConfig{Disabled: true}, Protocols: []string{"h1"},
		Routes: caddyhttp.RouteList{{HandlersRaw: []json.RawMessage{
			caddyconfig.JSONModuleObject(meter, "handler", "scanmeter", nil),
			caddyconfig.JSONModuleObject(proxy, "handler", "reverse_proxy", nil),
		}}},
	}
	return &caddy.Config{
		Admin:      &caddy.AdminConfig{Disabled: true, Config: &caddy.ConfigSettings{Persist: new(false)}},
		StorageRaw: caddyconfig.JSONModuleObject(filestorage.FileStorage{Root: filepath.Join(box.Dir, "caddy")}, "module", "file_system", nil),
		// Warnings stay, since they say why a backend's answers go uncharged.
		Logging: &caddy.Logging{Logs: map[string]*caddy.CustomLog{caddy.DefaultLoggerName: {
			BaseLog: caddy.BaseLog{Level: "WARN", EncoderRaw: caddyconfig.JSONModuleObject(logging.ConsoleEncoder{}, "format", "console", nil)},
			Exclude: []string{"admin"},
		}}},
		AppsRaw: caddy.ModuleMap{
			"scanmeter": caddyconfig.JSON(App{
				DataDir: filepath.Join(box.Dir, "store"),
				Plans:   map[string]*Plan{string(box.Plan): {Rate: box.Rate, Scans: &box.Scans}},
			}, nil),
			// Cleaning would write an id into the user's data folder.
			"tls":  caddyconfig.JSON(caddytls.TLS{DisableStorageClean: true}, nil),
			"http": caddyconfig.JSON(caddyhttp.App{GracePeriod: caddy.Duration(time.Second), Servers: map[string]*caddyhttp.Server{"try": server}}, nil),
		},
	}
}
