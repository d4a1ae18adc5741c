package events

import (
	"encoding/hex"
	"encoding/json"
	"strconv"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// appendEvent appends the same bytes as json.Marshal(From(e)), several times as
// fast. Every request makes an event, so this is part of each one's cost.
func appendEvent(b []byte, e *quota.Event) []byte {
	if e.Kind != quota.EventCharged && e.Kind != quota.EventReleased {
		encoded, _ := json.Marshal(From(e)) // it has nothing that can fail to encode
		return append(b, encoded...)
	}
	text := func(before, value string) { b = appendString(append(b, before...), value) }
	number := func(before string, value quota.Scans) { b = strconv.AppendInt(append(b, before...), int64(value), 10) }
	ifNotZero := func(before string, value quota.Scans) {
		if value != 0 {
			number(before, value)
		}
	}
	instant := func(before string, value quota.Instant) {
		b = append(value.Time().AppendFormat(append(b, before...), time.RFC3339Nano), '"')
	}

	b = e.AppendID(append(b, `{"specversion":"1.0","id":"`...))
	text(`","source":"`+Source+`","type":`, string(types[e.Kind]))
	text(`,"subject":`, string(e.Account))
	instant(`,"time":"`, e.At)
	text(`,"datacontenttype":"application/json","data":{"plan":`, string(e.Plan))
	b = append(e.Month.Start().AppendFormat(append(b, `,"period":"`...), "2006-01"), '"')
	if e.Trial {
		b = append(b, `,"trial":true`...)
	}
	number(`,"scans":`, e.Scans)
	number(`,"used":`, e.Used)
	if e.Included == quota.Unlimited {
		b = append(b, `,"included":null`...)
	} else {
		number(`,"included":`, e.Included)
	}
	ifNotZero(`,"overage":`, e.Overage)
	ifNotZero(`,"granted":`, e.Granted)
	b = append(b, `,"request_id":"`...)
	for _, group := range [...][]byte{e.Request[:4], e.Request[4:6], e.Request[6:8], e.Request[8:10], e.Request[10:]} {
		b = append(hex.AppendEncode(b, group), '-')
	}
	b[len(b)-1] = '"'
	if e.ClientID != "" {
		text(`,"client_request_id":`, e.ClientID)
	}
	instant(`,"admitted_at":"`, e.Admitted)
	if e.Reason != "" {
		text(`,"reason":`, string(e.Reason))
	}
	if e.KeyID != "" {
		text(`,"key_id":`, string(e.KeyID))
	}
	ifNotZero(`,"previous":`, quota.Scans(e.Previous))
	if e.PreviousKept != e.Previous {
		number(`,"previous_kept":`, quota.Scans(e.PreviousKept))
	}
	if e.Bounds != (quota.Bounds{}) {
		instant(`,"period_start":"`, e.Bounds.Start)
		instant(`,"period_end":"`, e.Bounds.End)
	}
	ifNotZero(`,"credit_scans":`, e.Credited)
	if len(e.Draws) > 0 {
		b = append(b, `,"paid_by":[`...)
		for _, draw := range e.Draws {
			text(`{"grant_id":`, string(draw.Grant))
			number(`,"scans":`, draw.Scans)
			b = append(b, "},"...)
		}
		b[len(b)-1] = ']'
	}
	if e.BillingID != "" {
		text(`,"billing_id":`, string(e.BillingID))
	}
	ifNotZero(`,"billable":`, e.Billable)
	ifNotZero(`,"billable_overage":`, e.BillableOverage)
	return append(b, "}}"...)
}

// appendString appends text as a JSON string. Text that needs any escaping is left to encoding/json.
func appendString(b []byte, text string) []byte {
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			return append(b, quoted(text)...)
		}
	}
	return append(append(append(b, '"'), text...), '"')
}

// quoted returns text as a JSON string, as it stands in a message.
func quoted(text string) []byte {
	encoded, _ := json.Marshal(text) // a string always encodes
	return encoded
}
