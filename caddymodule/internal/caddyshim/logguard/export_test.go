package logguard

import (
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// ForgetHeaders makes the process one in which no config has named a header.
func ForgetHeaders() {
	secrets.mu.Lock()
	defer secrets.mu.Unlock()
	secrets.names, secrets.named = secrets.names[:2], false
}

// IsGuarded reports whether the guard is installed in a server's error logger.
func IsGuarded(server *caddyhttp.Server) (bool, error) {
	logger, err := loggerIn(server, "errorLogger")
	return err == nil && isGuarded(logger), err
}
