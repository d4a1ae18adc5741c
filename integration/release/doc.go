// Package release tests what is handed to users: the example configurations and the xcaddy build.
package release
