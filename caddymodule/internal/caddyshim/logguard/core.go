package logguard

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// core redacts fields on their way into the core that it wraps.
type core struct{ zapcore.Core }

func guarded(logger *zap.Logger) *zap.Logger {
	return logger.WithOptions(zap.WrapCore(func(inner zapcore.Core) zapcore.Core { return core{inner} }))
}

func isGuarded(logger *zap.Logger) bool {
	_, ok := logger.Core().(core)
	return ok
}

func (c core) With(fields []zapcore.Field) zapcore.Core {
	// reverse_proxy attaches every request to its logger, with "upstream" as the
	// first field, even if nothing will be logged. It does not change the request
	// afterwards, so redacting it can wait until an entry is written.
	if len(fields) > 0 && fields[0].Key == "upstream" {
		return zapcore.NewLazyWith(eager(c), fields)
	}
	return eager(c).With(fields)
}

// eager is a core whose With does its work at once.
type eager core

func (c eager) With(fields []zapcore.Field) zapcore.Core {
	return core{c.Core.With(redactFields(fields))}
}

func (c core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	checked = c.Core.Check(entry, checked)
	if checked == nil {
		return nil
	}
	return checked.Before(entry, func(entry zapcore.Entry, fields []zapcore.Field) (zapcore.Entry, []zapcore.Field) {
		return entry, redactFields(fields)
	})
}

func (c core) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	return c.Core.Write(entry, redactFields(fields))
}

// redactFields returns a copy of fields without secrets. Requests and headers
// keep their Go types, which operators' filters and cores may rely on.
func redactFields(fields []zapcore.Field) []zapcore.Field {
	safe := slices.Clone(fields)
	for i, field := range fields {
		switch value := field.Interface.(type) {
		case caddyhttp.LoggableHTTPRequest:
			request := *value.Request
			request.Header = secrets.redact(request.Header)
			value.Request = &request
			safe[i].Interface = value
		case caddyhttp.LoggableHTTPHeader:
			value.Header = secrets.redact(value.Header)
			safe[i].Interface = value
		case zapcore.ObjectMarshaler:
			if field.Key == "env" {
				safe[i].Interface = environment{value, requestHeader(fields)}
			}
		}
	}
	return safe
}

// requestHeader returns the header of the request among fields, or nil.
func requestHeader(fields []zapcore.Field) http.Header {
	for _, field := range fields {
		if request, ok := field.Interface.(caddyhttp.LoggableHTTPRequest); ok {
			return request.Header
		}
	}
	return nil
}

// environment is fastcgi's variables, where each header is repeated as HTTP_NAME.
type environment struct {
	variables zapcore.ObjectMarshaler
	header    http.Header // of the request that they were made from
}

func (e environment) MarshalLogObject(encoder zapcore.ObjectEncoder) error {
	collected := zapcore.NewMapObjectEncoder()
	if err := e.variables.MarshalLogObject(collected); err != nil {
		return err
	}
	variables := make(map[string][]string, len(collected.Fields))
	for name, value := range collected.Fields {
		text, _ := value.(string)
		variables[name] = []string{text}
	}
	// Caddy has blanked this variable, but its value is needed to find copies of it.
	if authorization := e.header["Authorization"]; len(authorization) > 0 {
		variables["HTTP_AUTHORIZATION"] = authorization
	}
	for name, values := range secrets.redact(variables) {
		encoder.AddString(name, values[0])
	}
	return nil
}
