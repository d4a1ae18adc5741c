package ops

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// The guard refuses a FastCGI proxy with active health checks, so a site that has
// one loads only if the guard is not installed.
func TestCaddysLoggersAreGuardedOnlyWhereAKeyCouldBeLogged(t *testing.T) {
	t.Parallel()
	backend, other := rig.NewBackend(t).Address, rig.Serve(t, http.NotFoundHandler())
	config := func(options, proxyOptions string) rig.Config {
		return rig.Config{Global: "debug", App: plans, Site: fmt.Sprintf(`
			log
			handle /php/* {
				reverse_proxy %[1]s {
					transport fastcgi
					health_uri /
				}
			}
			handle /forwarded {
				scanmeter {
					forward_key
					meter /forwarded
				}
				reverse_proxy %[2]s {
					%[3]s
				}
			}
			handle {
				scanmeter {
					%[4]s
				}
				reverse_proxy %[2]s
			}`, other, backend, proxyOptions, options)}
	}
	n := rig.Start(t, config("", ""))
	key := n.Account("acme", "open")
	for _, path := range []string{"/forwarded", "/extract"} {
		rig.Equal(t, path, n.Post(key, path).Status, http.StatusOK)
	}
	rig.Eventually(t, time.Minute, "both requests are logged", func() bool { return strings.Count(n.Log(), `"handled request"`) >= 2 })
	rig.Equal(t, "the key is in the log", strings.Contains(n.Log(), key), false)

	// The copy comes first, because a header that was named once stays guarded.
	for _, guarded := range []rig.Config{config("", "header_up X-Token {header.Authorization}"), config("dialect parsurai", "")} {
		rig.Contains(t, "the reload", fmt.Sprint(n.Reload(guarded)), "cannot keep API keys out of the logs")
	}
}
