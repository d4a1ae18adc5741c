package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/net/http/httpguts"

	"github.com/scanmeter/scanmeter/caddymodule/internal/caddyshim/logguard"
	"github.com/scanmeter/scanmeter/caddymodule/internal/caddyshim/onward"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/gate"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

const (
	defaultTimeout     = 10 * time.Minute
	defaultReserveWait = 10 * time.Second
	defaultMaxSize     = 512 << 20
	maxRoutePath       = 256
	endpointOff        = "off"
)

// Provision checks the handler against the app's plans, and leaves it to the app to start.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	if h.app, err = scanmeterApp(ctx); err != nil {
		return err
	}
	if h.config, err = h.compileWhole(); err != nil {
		return err
	}
	h.config.Logger, h.config.Caller.Logger = ctx.Logger(), ctx.Logger()
	if err := errors.Join(h.provisionVerify(), h.provisionRoutes(ctx), h.join()); err != nil {
		return err
	}
	var secret []string
	for _, place := range h.config.KeyHeaders {
		secret = append(secret, place.Name)
	}
	return logguard.Redact(ctx, secret...)
}

func scanmeterApp(ctx caddy.Context) (*App, error) {
	app, err := ctx.App("scanmeter")
	if err != nil {
		return nil, err
	}
	return app.(*App), nil
}

// compileWhole checks all that needs nothing but the handler's own text.
func (h *Handler) compileWhole() (gate.Config, error) {
	c, err := h.compile()
	if err != nil {
		return c, err
	}
	if len(c.Jobs) > 0 && c.ForwardKey {
		return c, errors.New("a job never stores the client's key, so jobs and forward_key need separate handlers")
	}
	if paths := slices.Sorted(maps.Values(c.Endpoints)); len(slices.Compact(paths)) < len(c.Endpoints) {
		return c, fmt.Errorf("two endpoints have the same path: %v", c.Endpoints)
	}
	return c, nil
}

// compile finds the faults that no further option could mend.
func (h *Handler) compile() (c gate.Config, err error) {
	if err := h.check(); err != nil {
		return c, err
	}
	c = gate.Config{
		ForwardKey: h.ForwardKey, Asserted: h.Account != nil, DefaultPlan: quota.PlanName(h.DefaultPlan), Shadow: h.Shadow,
		Reserve: quota.Scans(cmp.Or(h.Reserve, 1)), ReserveWait: time.Duration(*cmp.Or(h.ReserveWait, new(caddy.Duration(defaultReserveWait)))),
		MaxRequest: cmp.Or(h.MaxRequestSize, defaultMaxSize), Timeout: cmp.Or(time.Duration(h.Timeout), defaultTimeout),
		Caller: &backend.Caller{MaxResponse: cmp.Or(h.MaxResponseSize, defaultMaxSize), FreeUnreadable: h.OnUnreadable == UnreadableFree},
	}
	if c.Caller.Rule, err = verdict.Compile(verdict.Spec{Preset: verdict.Preset(h.Preset), Success: h.Success, Cost: h.Cost}); err != nil {
		return c, err
	}
	if c.Dialect, err = dialect.New(dialect.Config{Name: dialect.Name(h.Dialect), Brand: h.Brand, BaseURL: h.BrandURL, UpgradeURL: h.UpgradeURL}); err != nil {
		return c, err
	}
	c.KeyHeaders = []gate.KeyHeader{gate.Bearer}
	if c.Dialect.Name == dialect.Parsurai {
		c.KeyHeaders = append(c.KeyHeaders, gate.KeyHeader{Name: "X-Api-Key"})
	}
	for _, place := range h.KeyHeaders {
		if !httpguts.ValidHeaderFieldName(place.Name) {
			return c, fmt.Errorf("key_header %q is no header name", place.Name)
		}
		if place.Scheme != "" && !httpguts.ValidHeaderFieldName(place.Scheme) {
			return c, fmt.Errorf("the scheme of key_header is one word, such as Token, not %q", place.Scheme)
		}
		c.KeyHeaders = append(c.KeyHeaders, gate.KeyHeader{Name: http.CanonicalHeaderKey(place.Name), Scheme: place.Scheme})
	}
	for _, job := range h.Jobs {
		if err := errors.Join(checkRoutePath("jobs", job.Path), checkJobName(job.Name)); err != nil {
			return c, err
		}
		if !h.Shadow { // where a 202 would be a change
			c.Jobs = append(c.Jobs, gate.JobRoute{Path: job.Path, Name: quota.Route(cmp.Or(job.Name, job.Path))})
		}
	}
	c.Caller.KeepRange, c.OwnRule = h.Shadow, h.Preset+h.Success+h.Cost != ""
	c.Endpoints, err = h.endpoints()
	return c, err
}

func (h *Handler) check() error {
	switch {
	case h.Reserve < 0 || h.Reserve > verdict.MaxCost:
		return fmt.Errorf("reserve must be from 1 to %d", verdict.MaxCost)
	case h.Timeout < 0 || h.ReserveWait != nil && *h.ReserveWait < 0 || h.MaxRequestSize < 0 || h.MaxResponseSize < 0:
		return errors.New("timeout, reserve_wait, max_request_size and max_response_size must not be negative")
	case h.OnUnreadable != "" && h.OnUnreadable != UnreadableWithhold && h.OnUnreadable != UnreadableFree:
		return fmt.Errorf("on_unreadable is %q; it must be %s or %s", h.OnUnreadable, UnreadableWithhold, UnreadableFree)
	case h.Verify != "" && h.Account != nil:
		return errors.New("give either verify or account")
	case h.Account != nil && h.Account.ID == "":
		return errors.New("account needs a placeholder for the id")
	case h.Verify != "" && !strings.Contains(h.Verify, "{") && !isWebURL(h.Verify):
		return errVerifyURL
	}
	return nil
}

func checkRoutePath(what, path string) error {
	if len(path) > maxRoutePath {
		return fmt.Errorf("the path of %s has %d bytes; the limit is %d", what, len(path), maxRoutePath)
	}
	if len(path) < 2 || path[0] != '/' || path != gate.LoosePath(path) || strings.ContainsAny(path, "*{}?#% ") {
		return fmt.Errorf("%s needs a plain path such as /a/b, with no wildcard or trailing slash, not %q", what, path)
	}
	return nil
}

func checkJobName(name string) error {
	if len(name) > maxRoutePath {
		return fmt.Errorf("the name of a job route has %d bytes; the limit is %d", len(name), maxRoutePath)
	}
	return nil
}

// endpoints returns the path of each endpoint that is on.
func (h *Handler) endpoints() (map[gate.Endpoint]string, error) {
	paths := map[gate.Endpoint]string{}
	if !h.Shadow {
		on := []gate.Endpoint{gate.Quota, gate.Usage, gate.Receipts, gate.Ready}
		if len(h.Jobs) > 0 {
			on = append(on, gate.Account)
		}
		if len(h.Jobs) > 0 || cmp.Or(h.Endpoints[string(gate.Dashboard)], endpointOff) != endpointOff {
			on = append(on, gate.Notifications)
		}
		for _, name := range on {
			paths[name] = gate.DefaultPaths[name]
		}
	}
	for text, path := range h.Endpoints {
		name := gate.Endpoint(text)
		if _, known := gate.DefaultPaths[name]; !known {
			return nil, fmt.Errorf("endpoint %q is none of %s", name, slices.Sorted(maps.Keys(gate.DefaultPaths)))
		}
		if delete(paths, name); path == endpointOff {
			continue
		}
		if name == gate.Receipts {
			path = strings.TrimSuffix(path, "/{id}")
		}
		if err := checkRoutePath("endpoint "+text, path); err != nil {
			return nil, err
		}
		paths[name] = path
	}
	return paths, nil
}

func (h *Handler) provisionVerify() error {
	h.config.VerifyURL = h.Verify
	if h.Verify == "" {
		return nil
	}
	if err := expand(&h.config.VerifyURL); err != nil {
		return fmt.Errorf("verify: %w", err)
	}
	if !isWebURL(h.config.VerifyURL) {
		return errVerifyURL
	}
	return nil
}

// errVerifyURL does not echo the URL, which may hold a secret.
var errVerifyURL = errors.New("verify needs an http or https URL")

func isWebURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

func (u *Upload) compile() error {
	u.rules = upload.Rules{MaxSize: u.MaxSize, MaxSide: u.MaxSide, OneOf: u.OneOf, MaxItems: u.MaxItems}
	if u.MaxSize < 0 || u.MaxSide < 0 || slices.ContainsFunc(slices.Collect(maps.Values(u.MaxItems)), func(n int) bool { return n < 0 }) {
		return errors.New("max_size, max_side and max_items must not be negative")
	}
	for _, name := range u.Types {
		kind, err := upload.ParseType(name)
		if err != nil {
			return err
		}
		u.rules.Types = append(u.rules.Types, kind)
	}
	return nil
}

func (h *Handler) provisionRoutes(ctx caddy.Context) error {
	if slices.Contains(h.Require, nil) || slices.Contains(h.Uploads, nil) {
		return errors.New("an item of require or uploads is null")
	}
	var failures []error
	note := func(what string, err error) {
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", what, err))
		}
	}
	note("public", h.Public.provision(ctx))
	note("free", h.Free.provision(ctx))
	for _, requirement := range h.Require {
		note("require", requirement.Routes.provision(ctx))
	}
	for _, u := range h.Uploads {
		note("upload", errors.Join(u.compile(), u.Routes.provision(ctx)))
	}
	return errors.Join(failures...)
}

// join checks the handler against the app and its other handlers, and adds it to them.
func (h *Handler) join() error {
	app, settings := h.app, h.app.settings
	if h.DefaultPlan != "" {
		if _, err := settings.Plans.Find(h.config.DefaultPlan); err != nil {
			return fmt.Errorf("default_plan: %w", err)
		}
	}
	for _, requirement := range h.Require {
		if requirement != nil && !slices.ContainsFunc(slices.Collect(maps.Values(settings.Plans)), func(p plan.Plan) bool { return p.Has(plan.Feature(requirement.Feature)) }) {
			return fmt.Errorf("require: no plan has the feature %q, so its routes would refuse everyone", requirement.Feature)
		}
	}
	for _, job := range h.Jobs {
		for _, other := range app.handlers {
			if job.Name == "" && slices.Contains(other.Jobs, job) {
				return fmt.Errorf(`jobs %[1]s is set in two places, so a stored job could reach the wrong backend; write "jobs %[1]s NAME", with different names for different backends`, job.Path)
			}
		}
		settings.Limits.JobBytes = cmp.Or(app.JobSpace, defaultJobSpace)
	}
	settings.OutsideIdentities = settings.OutsideIdentities || h.Verify != "" || h.Account != nil
	settings.DefaultPlan = cmp.Or(settings.DefaultPlan, h.config.DefaultPlan)
	app.handlers = append(app.handlers, h)
	return nil
}

// start runs once every app is provisioned, and before any request is served.
func (h *Handler) start(n *node.Node) error {
	h.gate = gate.New(h.config, n, h.app.settings)
	if len(h.config.Jobs) == 0 {
		return nil
	}
	chain, err := onward.After(h.app.ctx, h)
	if err != nil {
		return fmt.Errorf("jobs: %w", err)
	}
	for _, route := range h.config.Jobs {
		h.app.settings.Backends[route.Name] = h.gate.JobBackend(backendFunc(chain))
	}
	return nil
}
