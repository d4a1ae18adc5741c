package caddymodule

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/gate"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
)

// Handler meters the requests that pass through it. It checks an account's
// window and scans before the next handlers run, and charges only once their
// answer has proved a success. It needs the scanmeter app.
type Handler struct {
	// Routes that need no key and are not counted.
	Public *Selector `json:"public,omitempty"`

	// Routes that need a key and take a window slot, but are never charged. Their answers stream.
	Free *Selector `json:"free,omitempty"`

	// Routes that only some plans may use.
	Require []*Requirement `json:"require,omitempty"`

	// Routes whose uploads are checked before the backend sees them.
	Uploads []*Upload `json:"uploads,omitempty"`

	// Routes whose requests become queued jobs.
	Jobs []Job `json:"jobs,omitempty"`

	// Sets success and cost for a known backend.
	Preset string `json:"preset,omitempty"`

	// A CEL expression that is true of a success. Default: json("success") == true.
	Success string `json:"success,omitempty"`

	// A CEL expression for the scans that a success costs. Default: 1.
	Cost string `json:"cost,omitempty"`

	// Scans held while a request runs. Default: 1.
	Reserve int64 `json:"reserve,omitempty"`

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

	// How long the backend has for its whole answer. Default: 10 minutes.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// How long a request waits when holds cover all remaining scans. Default: 10 seconds.
	ReserveWait *caddy.Duration `json:"reserve_wait,omitempty"`

	// The most bytes in a request's body. Default: 512 MiB.
	MaxRequestSize int64 `json:"max_request_size,omitempty"`

	// The most bytes in an answer that is to be judged, compressed or not. Default: 512 MiB.
	MaxResponseSize int64 `json:"max_response_size,omitempty"`

	app    *App
	config gate.Config
	gate   *gate.Gate
}

// OnUnreadable is a value of the setting of that name.
type OnUnreadable string

// What can become of an unreadable answer.
const (
	UnreadableWithhold OnUnreadable = "withhold"
	UnreadableFree     OnUnreadable = "free"
)

// Requirement gates routes by a feature of the plan.
type Requirement struct {
	Feature string   `json:"feature"`
	Routes  Selector `json:"routes"`
}

// Upload is what some routes accept. What it leaves out is not checked.
type Upload struct {
	Routes Selector `json:"routes"`

	// The most bytes in one file, after base64 is decoded.
	MaxSize int64 `json:"max_size,omitempty"`

	// The kinds of file, told by content: jpeg, png, webp, pdf, tiff.
	Types []string `json:"types,omitempty"`

	// The most pixels along an image's side.
	MaxSide int `json:"max_side,omitempty"`

	// Fields of which exactly one must be given.
	OneOf []string `json:"one_of,omitempty"`

	// The most items in each named list.
	MaxItems map[string]int `json:"max_items,omitempty"`

	rules upload.Rules
}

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
