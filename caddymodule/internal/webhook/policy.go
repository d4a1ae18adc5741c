package webhook

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxURL is the most bytes in a URL.
const MaxURL = 2048

// ErrAddressRefused means that a URL leads to an address that the policy does
// not permit. It does not say which, as that would map the operator's network.
var ErrAddressRefused = errors.New("the URL leads to a loopback, private, link-local or reserved address")

// Policy says which addresses a customer's URL may lead to: public ones, and
// those that the operator allows.
type Policy struct {
	// Allow lists ranges that are permitted although they are not public.
	Allow []netip.Prefix
}

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")

	// notPublic are the ranges that are refused, beside all of IPv6 outside globalIPv6.
	notPublic = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),        // this network
		netip.MustParsePrefix("10.0.0.0/8"),       // private
		netip.MustParsePrefix("100.64.0.0/10"),    // carrier-grade NAT
		netip.MustParsePrefix("127.0.0.0/8"),      // loopback
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's host services
		netip.MustParsePrefix("169.254.0.0/16"),   // link-local
		netip.MustParsePrefix("172.16.0.0/12"),    // private
		netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
		netip.MustParsePrefix("192.0.2.0/24"),     // documentation
		netip.MustParsePrefix("192.88.99.0/24"),   // 6to4 relays
		netip.MustParsePrefix("192.168.0.0/16"),   // private
		netip.MustParsePrefix("198.18.0.0/15"),    // benchmarking
		netip.MustParsePrefix("198.51.100.0/24"),  // documentation
		netip.MustParsePrefix("203.0.113.0/24"),   // documentation
		netip.MustParsePrefix("224.0.0.0/4"),      // multicast
		netip.MustParsePrefix("240.0.0.0/4"),      // reserved, broadcast
		netip.MustParsePrefix("2001::/23"),        // protocol assignments, Teredo
		netip.MustParsePrefix("2001:db8::/32"),    // documentation
		netip.MustParsePrefix("3fff::/20"),        // documentation
	}
)

// Permits reports whether an address may be dialled. An IPv6 address that stands
// for an IPv4 one (mapped, NAT64 or 6to4) is judged as that address.
func (p Policy) Permits(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap() // no prefix contains an address with a zone
	contains := func(r netip.Prefix) bool {
		if r.Addr().Is4In6() {
			r = netip.PrefixFrom(r.Addr().Unmap(), r.Bits()-96)
		}
		return r.Contains(addr)
	}
	b := addr.As16()
	switch {
	case slices.ContainsFunc(p.Allow, contains):
		return true
	case nat64.Contains(addr):
		return p.Permits(netip.AddrFrom4([4]byte(b[12:16])))
	case sixToFour.Contains(addr):
		return p.Permits(netip.AddrFrom4([4]byte(b[2:6])))
	}
	return (addr.Is4() || globalIPv6.Contains(addr)) && !slices.ContainsFunc(notPublic, contains)
}

// CheckURL says what is wrong with a customer's URL, as far as can be told
// without the network; where a name leads is checked when it is dialled. Its
// errors never repeat the URL.
func (p Policy) CheckURL(raw string) error {
	u, err := parseURL(raw)
	if err != nil {
		return err
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil && !p.Permits(addr) {
		return ErrAddressRefused
	}
	return nil
}

// CheckTrustedURL is [Policy.CheckURL] without the address rule, for the
// operator's own URL.
func CheckTrustedURL(raw string) error {
	_, err := parseURL(raw)
	return err
}

// endsInNumber matches hosts such as 127.1 and 0x7f000001, which some resolvers
// take for addresses.
var endsInNumber = regexp.MustCompile(`(?i)(^|\.)(\d+|0x[0-9a-f]*)\.?$`)

func parseURL(raw string) (*url.URL, error) {
	if len(raw) > MaxURL {
		return nil, fmt.Errorf("the URL is %d bytes long; the limit is %d", len(raw), MaxURL)
	}
	u, err := url.Parse(raw)
	switch {
	case err != nil || !utf8.ValidString(raw) || strings.Contains(raw, " "):
		return nil, errors.New("the URL is malformed")
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the URL must start with http:// or https://")
	case u.Hostname() == "":
		return nil, errors.New("the URL has no host")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, errors.New("the URL's port must be from 1 to 65535")
	}
	if _, err := netip.ParseAddr(u.Hostname()); err != nil && endsInNumber.MatchString(u.Hostname()) {
		return nil, errors.New("the URL's host is neither a name nor an IP address in its usual form")
	}
	return u, nil
}
