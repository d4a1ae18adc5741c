package webhook

import (
	"net/netip"
	"strings"
	"testing"
)

// forms gives an address and, for IPv4, the IPv6 addresses that stand for it.
func forms(text string) []netip.Addr {
	addr := netip.MustParseAddr(text)
	if !addr.Is4() {
		return []netip.Addr{addr}
	}
	b := addr.As4()
	return []netip.Addr{
		addr,
		netip.MustParseAddr("::ffff:" + text),
		netip.MustParseAddr("64:ff9b::" + text),
		netip.AddrFrom16([16]byte{0x20, 0x02, b[0], b[1], b[2], b[3], 15: 1}),
	}
}

func allowing(ranges ...string) (p Policy) {
	for _, r := range ranges {
		p.Allow = append(p.Allow, netip.MustParsePrefix(r))
	}
	return p
}

func TestPermits(t *testing.T) {
	for _, c := range []struct {
		policy             Policy
		permitted, refused string
	}{
		{
			Policy{},
			`1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0
			 198.20.0.0 223.255.255.255 2001:200::1 2a00::1`,
			`0.0.0.0 0.1.2.3 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.0.1
			 168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1
			 192.168.1.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
			 :: ::1 ::127.0.0.1 ::ffff:0:7f00:1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2001:db8::1%eth0
			 3fff::1 fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff02::1`,
		},
		{
			allowing("10.1.0.0/16", "fe80::/64", "::ffff:192.168.0.0/120"),
			"10.1.0.0 10.1.255.255 fe80::1%eth0 192.168.0.9 1.0.0.0",
			"10.0.255.255 10.2.0.0 192.168.1.0 127.0.0.1 ::1",
		},
	} {
		for list, want := range map[string]bool{c.permitted: true, c.refused: false} {
			for text := range strings.FieldsSeq(list) {
				for _, addr := range forms(text) {
					if got := c.policy.Permits(addr); got != want {
						t.Errorf("%v permits %s: got %v", c.policy, addr, got)
					}
				}
			}
		}
		if c.policy.Permits(netip.Addr{}) {
			t.Error("the zero address is permitted")
		}
	}
	if allowing("::/0").Permits(netip.MustParseAddr("::ffff:127.0.0.1")) {
		t.Error("allowing IPv6 allowed an IPv4 address")
	}
}

func TestCheckURL(t *testing.T) {
	longest := "https://a.example/" + strings.Repeat("x", MaxURL-len("https://a.example/"))
	for raw, want := range map[string]string{
		"https://user:token@a.example:8443/token?token": "",
		"HTTP://1.0.0.1":                 "",
		"http://10.1.2.3/":               "",
		"http://3com.example./":          "",
		longest:                          "",
		longest + "x":                    "2049 bytes",
		"":                               "http://",
		"a.example/token":                "http://",
		"file:///token":                  "http://",
		"http:///token":                  "no host",
		"http://:80/token":               "no host",
		"http://a.example/token\n":       "malformed",
		"http://a.example/?a token":      "malformed",
		"http://a.example/token%zz":      "malformed",
		"http://a.example:0/":            "port",
		"http://a.example:65536/":        "port",
		"http://127.0.0.1/token":         "loopback",
		"http://a.example@10.2.0.1/":     "loopback",
		"http://[::ffff:127.0.0.1]:8080": "loopback",
		"http://[fe80::1%25eth0]/":       "loopback",
		"http://2130706433/":             "usual form",
		"http://0x7f000001/":             "usual form",
		"http://127.1/":                  "usual form",
		"http://0177.0.0.1./":            "usual form",
	} {
		err := allowing("10.1.0.0/16").CheckURL(raw)
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "token")) {
			t.Errorf("%q: got %v, want %q", raw, err, want)
		}
		if err := CheckTrustedURL(raw); (err == nil) != (want == "" || want == "loopback") {
			t.Errorf("%q, trusted: got %v", raw, err)
		}
	}
}
