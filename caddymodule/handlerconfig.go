package caddymodule

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/gate"
)

// Handler meters the requests that pass through it. It checks an account's
// window and scans before the next handlers run, and charges only once their
// answer has proved a success. It needs the scanmeter app.
type Handler struct {
	// Which requests need a key, what each costs, and what is checked.
	Routes

	// The name of a known backend. Its route table is added after the handler's own.
	Preset string `json:"preset,omitempty"`

	// What the preset's paths start with, for a backend that is served below a prefix.
	PresetPrefix string `json:"preset_prefix,omitempty"`

	// Routes whose requests become queued jobs.
	Jobs []Job `json:"jobs,omitempty"`

	// What becomes of a 2xx answer that the rule cannot read: "withhold" (the default) or "free".
	OnUnreadable OnUnreadable `json:"on_unreadable,omitempty"`

	// The shape of error bodies: "idparse" (the default) or "parsurai".
	Dialect string `json:"dialect,omitempty"`

	// The name in the usage headers. Default: IDParse.
	Brand string `json:"brand,omitempty"`

	// What the type of an error starts with. Default: https://idparse.com/errors/.
	BrandURL string `json:"brand_url,omitempty"`

	// Where the parsurai dialect sends those who need a larger plan.
	UpgradeURL string `json:"upgrade_url,omitempty"`

	// Moves one of our endpoints to a path, or removes it with "off".
	Endpoints map[string]string `json:"endpoints,omitempty"`

	// Headers that may carry the key, besides "Authorization: Bearer".
	KeyHeaders []KeyHeader `json:"key_headers,omitempty"`

	// Lets the backend have the client's key.
	ForwardKey bool `json:"forward_key,omitempty"`

	// A URL that says whose a key is, for keys that were issued elsewhere.
	Verify string `json:"verify,omitempty"`

	// Takes the account from a placeholder, in place of a key.
	Account *Account `json:"account,omitempty"`

	// The plan of an outside identity that names none.
	DefaultPlan string `json:"default_plan,omitempty"`

	// Counts and logs, but refuses and withholds nothing.
	Shadow bool `json:"shadow,omitempty"`

	// Limits the requests and jobs at the backend, over all accounts and nodes. Default: no limit.
	Capacity *Capacity `json:"capacity,omitempty"`

	// How long the answer to a request with an Idempotency-Key is kept for its repeats, up
	// to 30 days. With 0 the header has a meaning only on job routes. Default: 24 hours.
	Replay *caddy.Duration `json:"replay,omitempty"`

	// How long the backend has for its whole answer. Default: 10 minutes.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// How long a request waits when holds cover all remaining scans. Default: 10 seconds.
	ReserveWait *caddy.Duration `json:"reserve_wait,omitempty"`

	// The most bytes in a request's body. Default: 512 MiB.
	MaxRequestSize int64 `json:"max_request_size,omitempty"`

	// The most bytes in an answer that is to be judged, compressed or not. Default: 512 MiB.
	MaxResponseSize int64 `json:"max_response_size,omitempty"`

	// Written by the Caddyfile's adapter, which copies a directive for each port of its site. Handlers
	// with the same number share their tracked tasks and their unnamed capacity. Leave it out otherwise.
	Directive int `json:"directive,omitempty"`

	app      *App
	location location
	settings node.GateSettings
	gate     *gate.Gate
}

// OnUnreadable is a value of the setting of that name.
type OnUnreadable string

// What can become of an unreadable answer.
const (
	UnreadableWithhold OnUnreadable = "withhold"
	UnreadableFree     OnUnreadable = "free"
)

// Job is a route that is queued.
type Job struct {
	// Where jobs are submitted, such as /edits.
	Path string `json:"path"`

	// Ties a stored job to this route on every node. Default: the path. Sites that share a
	// path need names: the same one if either may run the other's jobs, and else different ones.
	Name string `json:"name,omitempty"`
}

// KeyHeader is a header that may carry the key.
type KeyHeader struct {
	Name string `json:"name"`

	// The word before the key, such as "Token". Default: any or none.
	Scheme string `json:"scheme,omitempty"`
}

// Account is an identity that an earlier handler has established.
type Account struct {
	// Such as {http.auth.user.id}. If a placeholder in it is empty, the answer is 401.
	ID string `json:"id"`

	// Such as {http.auth.user.plan}. If it is empty, default_plan applies.
	Plan string `json:"plan,omitempty"`
}
